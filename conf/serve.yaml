model_dir: null  # a saved model; one that replaces it there is picked up
model_class: null  # the import path of a model outside the zoo, such as my_package.MyModel
host: 127.0.0.1  # any but a loopback address requires a token
port: 8000  # 0 selects a free one
token_file: null  # a file with the bearer token; default: the environment variable PYGMBR_TOKEN
reload_seconds: 1.0  # the interval between checks for a replaced model
thread_count: 1  # torch's threads for one batch

hydra:
  output_subdir: null
  run:
    dir: .
  job:
    chdir: false
