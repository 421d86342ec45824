# @package _global_
# Every model, each with its defaults.
experiment:
  name: all_models

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: glob(*)
