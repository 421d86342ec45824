model_dir: null  # a saved model: the `model` directory of a run
model_class: null  # the import path of a model outside the zoo, such as my_package.MyModel
k: 10
users: null  # [a,b], or a file of ids; default: all users
items: null  # list related items for these instead: [a,b], or a file of ids
relation: null  # similar (the default with items) or bought_together; without items, for all items
events: null  # the events since training: a file, a directory or a glob
allow: null  # the only items that may appear: [a,b], or a file of ids
deny: null  # items that may not appear, likewise
filter: null  # a condition on the item attributes, such as "category = 'sofa' and price < 500"
exclude: null  # behaviors whose items the user does not get, besides dataset.exclude: [view,cart]
group_by: null  # an item attribute, such as category or brand
max_per_group: null  # the most items of a list that may share a value of group_by
explain: false  # add an explanation for each item, if the model supports it
output: null  # a .parquet or .csv file; with Spark, a directory or a URI; default: print a table
engine: local  # or spark
spark:
  master: null  # default: the one that spark-submit was given, or else local[*]

hydra:
  output_subdir: null
  run:
    dir: .
  job:
    chdir: false
