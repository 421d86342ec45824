# Selected on the given validation pairs. With 39,000 items and three purchases a user, the ranking
# loss vanishes within an epoch, and the later gain comes from the cross-entropy.
model:
  beta: 0.4
  negatives: 4
  network_lr_scale: 6.0
  init_scale: 1.0
  init_identity: 0.0
trainer:
  max_epochs: 7
  validate_every: 7
