defaults:
  - _self_
  - dataset: demo
  - model: bcipm  # a zoo name or an import path; its options come from its class
  - tuned_settings@_global_: null  # selected by pygmbr.cli.presets
  - logger: none
  - experiment: null

dataset:
  target: null  # the behavior to predict, or a list; default: the last
  behaviors: null  # the behaviors to use, weakest first
  exclude: null  # behaviors whose items are not recommended again; default: the target and negative feedback, or all ratings
  strengths: null  # edge weight by behavior; default: the rating, or the behavior's position
  holdout_scope: null  # target or all: the behaviors from which split=given's held-out pairs were removed
  biased_validation: false  # whether the given validation pairs are unlike the test pairs; tuning then holds out its own
  validation_start: null  # the cut-offs of split=time, such as 2025-04-01; default: 8:1:1
  test_start: null  # a list repeats the run for each
  test_end: null  # events from this time on are dropped
  items: null  # a table of item attributes, such as title, category and price
  item_id_column: null  # its item column; default: the log's, a standard name, or id
  min_user_events: null
  min_item_events: null

split: null  # given, time, leave_one_out or ratio; default: the data set's
protocol: null  # holdout or refit; default: the data set's
fit_whole_log: null  # whether the saved model is also trained on test events; default: for dataset=file
evaluate: true  # false: train once on the whole log, and save
replay_lead_times: null  # default under split=time: [1d,1h,1m]
baseline_lists: null  # a file of another system's lists (user, item, rank), scored as a baseline
tuned: true  # whether to apply conf/tuned_settings/<dataset>/<model>.yaml, if it exists
settings: null  # a best.yaml of pygmbr.tune, or its output_dir: applied in place of the tuned settings
backend: torch  # or torch_sparse
seed: 0
output_dir: null  # default: a new directory under outputs/
model_dir: null  # where to publish the saved model too, replacing an earlier one atomically

trainer:
  lr: 1.0e-3
  schedule: constant  # or linear: decays to zero over max_epochs
  weight_decay: 0.0
  batch_size: auto  # auto: the size that gives steps_per_epoch steps, at least min_batch_size
  steps_per_epoch: 64
  min_batch_size: 256
  max_epochs: 100
  fixed_epochs: null  # train this many of max_epochs, with no selection on validation
  patience: 10  # epochs without a better validation NDCG@10
  validate_every: 1
  validation_users: 20000  # the maximum for early stopping and auto options; reported metrics use all users
  checkpoint_seconds: 10.0  # the minimum interval between checkpoints
  device: auto  # or cpu, cuda
  progress: true

# Set by the files of conf/experiment/.
experiment:
  name: null
  variants: {}  # named sets of model options
  variant: null  # the selected variant
  ablation: false  # whether a report compares each variant with the one named full
  by_model: {}  # model options, by model

hydra:
  callbacks:
    sweep:
      _target_: pygmbr.cli.sweep.Summary
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  job:
    chdir: false
