# Selected on likes held out at random from the training data, in every behavior.
model:
  leave_out_positive: false
  init_identity: 0.05
trainer:
  lr: 3.0e-3
  max_epochs: 3
  fixed_epochs: 3  # the given validation pairs are unlike the test pairs, so they select no epoch
