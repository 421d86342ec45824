# Yelp tips and ratings, in the split of the BCIPM paper.
name: yelp
kind: pairs
default_split: given
default_protocol: holdout
behaviors: [tip, dislike, neutral, like]  # weakest first
target: [like]
exclude: [like]  # as in the paper, disliked items remain candidates
holdout_scope: all  # how the split was made: no test pair occurs in any behavior
biased_validation: true  # each user's validation pair is the like with the highest item id
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://raw.githubusercontent.com/Breeze-del/PureMB/41466833f095526460372e9bbafe2efae1d1ffe8/data/Yelp
  - url: https://raw.githubusercontent.com/MingshiYan/BIPN/31f3a7c09580440aa55ccefa157c94e1d0fe30a6/data.zip
    blob: "3d1205958d9bd4edbb9f055aba0a15418d1a7053"
    directory: data/Yelp
# The held-out pairs are of the last behavior here. `blob` is the file's git blob id.
files:
  tip: {path: tip.txt, blob: "1aac571d6e845cf29783b6b9534114fcf7a1f8b2"}
  dislike: {path: neg.txt, blob: "74eed7129504033674feeec1d87839dc8a5c075a"}
  neutral: {path: neutral.txt, blob: "d73c60cbde06ada6483f18f2bd52f7cc2d07a4be"}
  like: {path: pos.txt, blob: "27e3a23cca9739e3c88fb0c2aea95d4073cccebd"}
  validation: {path: validation.txt, blob: "d2e64600f8e5ffc8bc8ba309c39b589e3e063e6b"}
  test: {path: test.txt, blob: "2824d7b4499984b438d2507579a0a88c1f03c229"}
