# Selected on the validation set.
model:
  gamma: 10.0
  network_lr_scale: 0.05
  init_identity: 0.05
trainer:
  lr: 1.0e-2
