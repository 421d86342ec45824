# @package _global_
# The BCIPM paper's five ablations at once, which trains the full model once and not five times.
defaults:
  - bcipm_components
  - bcipm_filters
  - bcipm_auxiliary
  - bcipm_pretraining
  - bcipm_lambda
  - _self_

experiment:
  name: bcipm_ablations

hydra:
  sweeper:
    params:
      experiment.variant: >-
        full,no_pretraining,no_enhancement,no_bipn,no_pre_filter,no_post_filter,no_filters,
        pretraining_only,no_auxiliary,separate,lambda_0.3,lambda_0.5,lambda_0.7
