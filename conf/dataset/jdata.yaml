# JD shop events, in the split of the MuLe repository.
name: jdata
kind: pairs
default_split: given
default_protocol: holdout
behaviors: [view, collect, cart, buy]  # weakest first
target: [buy]
holdout_scope: target
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://raw.githubusercontent.com/geonwooko/MULE/52bccb5346a17894170c76ba1619b7c86bb166ee/data/jdata
# The held-out pairs are of the last behavior here. `blob` is the file's git blob id.
files:
  view: {path: view.txt, blob: "1a7a69abaf32f937c9adc4bc8058fc2592a825cf"}
  collect: {path: collect.txt, blob: "3d2c95369ead6d1ea03ecf02b25e1354620b0807"}
  cart: {path: cart.txt, blob: "a1619ee631116688a263da8a245d3b6f799309ad"}
  buy: {path: buy.txt, blob: "17f3d5f42300ece9fa9453c9b0d24d3728054522"}
  validation: {path: valid.txt, blob: "0a32ae6269b2cbf5f765131ca96a2a0404c256bd"}
  test: {path: test.txt, blob: "6f2baaae076e49db766a3dc8fefa0958e03df367"}
