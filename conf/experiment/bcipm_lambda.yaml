# @package _global_
# Figure 6 of the BCIPM paper: one λ for everyone, against each user's own.
defaults:
  - override /model: bcipm

experiment:
  name: bcipm_lambda
  ablation: true
  variant: full
  variants:
    full: {}
    lambda_0.3: {fixed_lambda: 0.3}
    lambda_0.5: {fixed_lambda: 0.5}
    lambda_0.7: {fixed_lambda: 0.7}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment.variant: full,lambda_0.3,lambda_0.5,lambda_0.7
