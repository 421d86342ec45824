# @package _global_
# BCIPM trained as its authors did, with their settings for the paper's four data sets.
defaults:
  - override /model: bcipm

tuned: false

experiment:
  name: bcipm_authors
  tuned:
    tmall: {lr: 1.0e-4, beta: 0.3, gamma: 1.0e-4}
    taobao: {lr: 1.0e-4, beta: 0.5, gamma: 1.0e-4}
    yelp: {lr: 1.0e-3, beta: 0.1, gamma: 1.0e-3}
    ml10m: {lr: 1.0e-3, beta: 0.3, gamma: 1.0e-3, batch_size: 512}

# The value after each comma is the default for any other data set.
model:
  beta: ${oc.select:experiment.tuned.${dataset.name}.beta,0.3}
  gamma: ${oc.select:experiment.tuned.${dataset.name}.gamma,1.0e-4}
  negatives: 4
  triple_run: 1
  leave_out_positive: false
  network_lr_scale: 1.0
  init_scale: 1.0
  init_identity: 0.0
trainer:
  lr: ${oc.select:experiment.tuned.${dataset.name}.lr,1.0e-3}
  batch_size: ${oc.select:experiment.tuned.${dataset.name}.batch_size,1024}
  schedule: constant
  # This project's choice: room for the authors' latest best epoch, the 130th.
  max_epochs: 200
  patience: 20

hydra:
  mode: MULTIRUN
