defaults:
  - config
  - _self_

trial_count: null  # per model; default: 20, or no limit if budget_seconds is set
budget_seconds: null  # per model: the total duration of its trials, over all workers
storage: null  # a database URL; default: <output_dir>/<model>/study.db
study_name: pygmbr  # a model's study in the storage is named <study_name>/<model>
worker_timeout: 60  # seconds without a heartbeat, after which a worker's trial is replaced
tuned: false  # so that every model starts from its own defaults
output_dir: null  # default: tuning/<dataset>

hydra:
  run:
    dir: .
