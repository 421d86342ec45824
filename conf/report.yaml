runs: null  # a directory that contains runs at any depth, or a list of directories
output: report.html  # its tables go to the sibling directory report_tables
metrics: [hr@10, ndcg@10]  # the test metrics in the tables
reference: null  # the model to compare with every other; default: the best on validation
confidence: 0.95  # the simultaneous confidence level of each table's intervals
dashboard: null  # ENTITY/PROJECT: create the W&B dashboard there

hydra:
  output_subdir: null
  run:
    dir: .
  job:
    chdir: false
