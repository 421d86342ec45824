# MovieLens 10M ratings, in the split of the BCIPM paper.
name: ml10m
kind: pairs
default_split: given
default_protocol: holdout
behaviors: [dislike, neutral, like]  # weakest first
target: [like]
exclude: [like]  # as in the paper, disliked items remain candidates
holdout_scope: target  # no pair has two behaviors, so `all` is equivalent
biased_validation: true  # each user's validation pair is the like with the highest item id
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://raw.githubusercontent.com/Breeze-del/PureMB/41466833f095526460372e9bbafe2efae1d1ffe8/data/ML10M
  - url: https://raw.githubusercontent.com/MingshiYan/BIPN/31f3a7c09580440aa55ccefa157c94e1d0fe30a6/data.zip
    blob: "3d1205958d9bd4edbb9f055aba0a15418d1a7053"
    directory: data/ML10M
# The held-out pairs are of the last behavior here. `blob` is the file's git blob id.
files:
  dislike: {path: neg.txt, blob: "873028e238129beef46fa9beec0420279107c9c5"}
  neutral: {path: neutral.txt, blob: "1fa59bd50ec51de36b030a9b614c4a4282300d03"}
  like: {path: pos.txt, blob: "7aa86f02586bc327729b0fc86c5cf1b7e4651001"}
  validation: {path: validation.txt, blob: "ebba6299d179d2dee9fb0cb6711fb83e1865bdfb"}
  test: {path: test.txt, blob: "78c41c8690746680798c00d771e3ec01de38b128"}
