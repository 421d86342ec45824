# Beibei shop events, in the split of the GHCF repository.
name: beibei
kind: pairs
default_split: given
default_protocol: holdout
behaviors: [view, cart, buy]  # weakest first
target: [buy]
holdout_scope: target
adjacency: true  # a line is `user item item ...`
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://raw.githubusercontent.com/chenchongthu/GHCF/5ca2d693410c90721a980bab609bfab140fa30b1/Data/Beibei
# The held-out pairs are of the last behavior here. `blob` is the file's git blob id.
files:
  view: {path: pv.txt, blob: "856fa9c2c97edd68f2ab7e630274c6582f5d1e03"}
  cart: {path: cart.txt, blob: "9bf731c9857847ff0e3f6b5f2aeaf81c6f970bcf"}
  buy: {path: train.txt, blob: "b676c41a780106e6041a8aebe20712b4289bafe6"}
  test: {path: test.txt, blob: "1a6a854f05b2ee44d25bcbe16e3814d6995634a5"}
