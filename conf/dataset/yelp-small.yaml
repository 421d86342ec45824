# Yelp star ratings without times. Not the BCIPM paper's set; that is `yelp`.
name: yelp-small
kind: log
default_split: leave_one_out
default_protocol: holdout
target: [like]
thresholds: null  # null: dislike (2 or less), neutral, like (4 or more), weakest first
separator: "\t"
columns: {user: 0, item: 1, rating: 2}
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://raw.githubusercontent.com/librahu/HIN-Datasets-for-Recommendation-and-Network-Embedding/cc05c484b628b08237f0a876fcebf99d736ccbea/Yelp
files:
  ratings: {path: user_business.dat, blob: "670c1b084c19059e6999e71503e3c2f60e468976"}
