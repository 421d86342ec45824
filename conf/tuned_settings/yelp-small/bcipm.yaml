# Selected on the validation set.
model:
  gamma: 100.0
  network_lr_scale: 0.01
  init_identity: 0.05
trainer:
  lr: 1.0e-2
  steps_per_epoch: 80
