# Taobao shop events (Alibaba), in the split of the BCIPM paper.
name: taobao
kind: pairs
default_split: given
default_protocol: holdout
behaviors: [view, cart, buy]  # weakest first
target: [buy]
holdout_scope: target
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://raw.githubusercontent.com/K-Kyungho/MEMBER/0d4d39e907b81303d05a11634ecc9d07aa86f1d3/data/taobao
  - url: https://raw.githubusercontent.com/MingshiYan/BIPN/31f3a7c09580440aa55ccefa157c94e1d0fe30a6/data.zip
    blob: "3d1205958d9bd4edbb9f055aba0a15418d1a7053"
    directory: data/taobao
    differing: [buy.txt]  # without the validation pairs, which the split removes anyway
# The held-out pairs are of the last behavior here. `blob` is the file's git blob id.
files:
  view: {path: view.txt, blob: "824986371a1b57030d4c9501e5b84e37ab4c464e"}
  cart: {path: cart.txt, blob: "5a0e16a6ab61263a2a9bc0b992273ecbc73a7dc0"}
  buy: {path: buy.txt, blob: "40cb03d76113ee9994dde1c34f5953d741e7ef04"}
  validation: {path: validation.txt, blob: "17d4e53bad2c0b3e3d778f410f0a4d292facce3c"}
  test: {path: test.txt, blob: "9af772ea10056c5d7eba4bdc71bc52ae4521c722"}
