# Your own log of events or ratings. docs/event-logs.md describes the options.
name: file
kind: log
default_split: null  # `given` with test_path; else `time` if the log has times; else `leave_one_out`
default_protocol: refit
path: null
validation_path: null  # for a log that comes already split
test_path: null
separator: null
header: null  # true or false, if the first row is ambiguous
encoding: null  # default: utf-8
# A name, a 0-based index, a dotted path, a partition key, filename or none. Default: a standard name.
columns: {user: null, item: null, behavior: null, rating: null, time: null, label: null}
thresholds: null  # default: ratings become dislike (2 or less), neutral and like (4 or more)
threshold_behaviors: null  # the behaviors that thresholds applies to; default: every row with a number
date_format: null
null_values: null  # default: [NA, NULL, null, NaN, None, \N]; an empty value is always missing
on_bad_rows: null  # error (default) or skip
max_missing_fraction: null  # of rows without a user or an item; default: 0.75
