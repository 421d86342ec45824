# @package _global_
# Figure 5 of the BCIPM paper: auxiliary behaviors kept out of BIPN, or out of everything.
defaults:
  - override /model: bcipm

experiment:
  name: bcipm_auxiliary
  ablation: true
  variant: full
  variants:
    full: {}
    pretraining_only: {auxiliary: pretraining}
    no_auxiliary: {auxiliary: none}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment.variant: full,pretraining_only,no_auxiliary
