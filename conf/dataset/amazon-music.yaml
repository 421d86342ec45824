# Amazon Digital Music reviews, 5-core (McAuley and colleagues).
name: amazon-music
kind: log
default_split: ratio
default_protocol: holdout
target: [dislike, neutral, like]
thresholds: null  # null: dislike (2 or less), neutral, like (4 or more), weakest first
columns: {user: reviewerID, item: asin, rating: overall, time: unixReviewTime}
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://snap.stanford.edu/data/amazon/productGraph/categoryFiles
files:
  ratings: {path: reviews_Digital_Music_5.json.gz}
# No checksum is published, so a download is checked against these.
counts: {rows: 64706, users: 5541, items: 3568}
