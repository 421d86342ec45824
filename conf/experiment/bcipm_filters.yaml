# @package _global_
# Figure 4 of the BCIPM paper: the filters of BIPN removed.
defaults:
  - override /model: bcipm

experiment:
  name: bcipm_filters
  ablation: true
  variant: full
  variants:
    full: {}
    no_pre_filter: {pre_filter: false}
    no_post_filter: {post_filter: false}
    no_filters: {pre_filter: false, post_filter: false}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment.variant: full,no_pre_filter,no_post_filter,no_filters
