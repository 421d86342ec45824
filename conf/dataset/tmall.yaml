# Tmall shop events (Alibaba), in the split of the BCIPM paper.
name: tmall
kind: pairs
default_split: given
default_protocol: holdout
behaviors: [click, collect, cart, buy]  # weakest first
target: [buy]
holdout_scope: target
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://raw.githubusercontent.com/K-Kyungho/MEMBER/0d4d39e907b81303d05a11634ecc9d07aa86f1d3/data/Tmall
  - url: https://raw.githubusercontent.com/MingshiYan/BIPN/31f3a7c09580440aa55ccefa157c94e1d0fe30a6/data.zip
    blob: "3d1205958d9bd4edbb9f055aba0a15418d1a7053"
    directory: data/Tmall
    differing: [buy.txt]  # without the validation pairs, which the split removes anyway
# The held-out pairs are of the last behavior here. `blob` is the file's git blob id.
files:
  click: {path: click.txt, blob: "97dc8544cb77014da605424caa472cc6b878ea5a"}
  collect: {path: collect.txt, blob: "72944b0f3808b220e87b2e80bf5e7fd5c63565a1"}
  cart: {path: cart.txt, blob: "66ef537a9d21e25c17c0274409bc29eb53327479"}
  buy: {path: buy.txt, blob: "57481e8ab5739550c3258ad698a4b8e7ca1607d5"}
  validation: {path: validation.txt, blob: "3c440d8cf9843d6154bc6bba6c708c781dfb7c18"}
  test: {path: test.txt, blob: "950fb9dd799d7573c65aee59f71d74ac6cc7158d"}
