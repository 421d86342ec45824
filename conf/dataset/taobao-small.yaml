# The smaller Taobao set (Alibaba), in the split of the MuLe repository.
name: taobao-small
kind: pairs
default_split: given
default_protocol: holdout
behaviors: [view, cart, buy]  # weakest first
target: [buy]
holdout_scope: target
url: null  # a mirror with the same file names, used instead of `sources`
sources:
  - url: https://raw.githubusercontent.com/geonwooko/MULE/52bccb5346a17894170c76ba1619b7c86bb166ee/data/taobao
# The held-out pairs are of the last behavior here. `blob` is the file's git blob id.
files:
  view: {path: view.txt, blob: "2c5b2eb40f998847457e9a828d8997a7b207e4b7"}
  cart: {path: cart.txt, blob: "91ac6d5731b8bf81bab5d2411550bc1b2a398861"}
  buy: {path: buy.txt, blob: "f0694978b118b3f93d15312b0dccf25ac5850c06"}
  validation: {path: valid.txt, blob: "95134721c0539583fdcb69b96479c096202e0f5a"}
  test: {path: test.txt, blob: "ae85329b62f94fa0e934a1727148f5d003c620e5"}
