# @package _global_
# Figure 2 of the Sagittarius paper: one loss's weight from 0.7 to 1.3, the others at 1.
defaults:
  - override /model: sagittarius

experiment:
  name: sagittarius_lambdas
  value: 1.0
  variant: lambda1
  variants:
    lambda1: {lambda1: '${experiment.value}', lambda2: 1.0, lambda3: 1.0}
    lambda2: {lambda1: 1.0, lambda2: '${experiment.value}', lambda3: 1.0}
    lambda3: {lambda1: 1.0, lambda2: 1.0, lambda3: '${experiment.value}'}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment.variant: lambda1,lambda2,lambda3
      experiment.value: 0.7,0.8,0.9,1.0,1.1,1.2,1.3
