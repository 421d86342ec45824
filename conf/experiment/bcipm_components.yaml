# @package _global_
# Table 3 of the BCIPM paper: each module removed.
defaults:
  - override /model: bcipm

experiment:
  name: bcipm_components
  ablation: true
  variant: full
  variants:
    full: {}
    no_pretraining: {pretrain: none}
    no_enhancement: {enhance: false}
    no_bipn: {bipn: false}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment.variant: full,no_pretraining,no_enhancement,no_bipn
