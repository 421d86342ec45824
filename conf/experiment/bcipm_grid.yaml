# @package _global_
# The BCIPM paper's search: 60 trials.
defaults:
  - override /model: bcipm

experiment:
  name: bcipm_grid

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.beta: 0.1,0.3,0.5,0.7,0.9
      model.gamma: 1e-2,1e-3,1e-4
      trainer.lr: 1e-2,3e-3,1e-3,1e-4
