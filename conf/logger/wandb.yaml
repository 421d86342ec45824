# Weights & Biases: one run for each job.
name: wandb
mode: online  # or offline; online falls back to offline without an API key
project: pygmbr
entity: null  # a user or team; default: the account's
group: null  # default: the sweep's directory
share_ids: false  # whether the sample of recommendations shows raw user and item ids
