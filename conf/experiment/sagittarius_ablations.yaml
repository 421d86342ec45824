# @package _global_
# Table 3 of the Sagittarius paper: each loss, and the behavior weights, removed.
defaults:
  - override /model: sagittarius

experiment:
  name: sagittarius_ablations
  ablation: true
  variant: full
  variants:
    full: {}
    no_bpr: {lambda1: 0.0}
    no_click: {lambda2: 0.0}
    no_sequence: {lambda3: 0.0}
    no_behavior_weights: {behavior_weights: false}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment.variant: full,no_bpr,no_click,no_sequence,no_behavior_weights
