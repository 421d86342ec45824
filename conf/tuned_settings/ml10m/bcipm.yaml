# Searched on likes held out at random from the training data of a quarter of the users. The given
# validation pairs, which are rare items, decided between settings that tied there.
model:
  gamma: 8.0
  triple_run: 14
  uniform_users: true
  network_lr_scale: 0.02
  init_embedding_scale: 10.0
  init_identity: 0.05
trainer:
  lr: 2.0e-2
  max_epochs: 1
  steps_per_epoch: 420
