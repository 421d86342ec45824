# @package _global_
# Table 4 of the BCIPM paper: pre-training on one graph, or on each behavior's.
defaults:
  - override /model: bcipm

experiment:
  name: bcipm_pretraining
  ablation: true
  variant: full
  variants:
    full: {}
    separate: {pretrain: separate}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment.variant: full,separate
