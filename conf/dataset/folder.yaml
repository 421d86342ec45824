# Your own split: <behavior>.txt, test.txt and optionally validation.txt, a `user item` pair a line.
name: folder
kind: pairs
default_split: given
default_protocol: holdout
path: null
encoding: null  # default: utf-8
null_values: null  # default: [NA, NULL, null, NaN, None, \N]
on_bad_rows: null  # error (default) or skip
