# Quoted, not measured here: [HR@10, NDCG@10], by data set and protocol.
# Only figures that rank the whole catalogue and count each user once, as this project does.
# `test_pairs` guards against different files with the same data set name.
tmall:
  test_pairs: 31572
  holdout:
    BCIPM paper, Table 2:
      mfbpr: [0.0230, 0.0124]
      lightgcn: [0.0393, 0.0209]
      rgcn: [0.0316, 0.0157]
      nmtr: [0.0517, 0.0250]
      mbgcn: [0.0549, 0.0285]
      smbrec: [0.0694, 0.0362]
      crgcn: [0.0840, 0.0442]
      mbcgcn: [0.1073, 0.0416]
      pkef: [0.1118, 0.0630]
      bcipm: [0.1414, 0.0741]
  refit:
    MEMBER's online appendix:
      member: [0.3764, 0.1850]
taobao:
  test_pairs: 48749
  holdout:
    BCIPM paper, Table 2:
      mfbpr: [0.0178, 0.0101]
      lightgcn: [0.0254, 0.0138]
      rgcn: [0.0283, 0.0148]
      nmtr: [0.0409, 0.0212]
      mbgcn: [0.0434, 0.0259]
      smbrec: [0.0571, 0.0331]
      crgcn: [0.1152, 0.0629]
      mbcgcn: [0.0989, 0.0470]
      pkef: [0.1097, 0.0627]
      bcipm: [0.1292, 0.0716]
  refit:
    MEMBER's online appendix:
      member: [0.3371, 0.1808]
    BOAR paper:
      boar: [0.3432, 0.1886]
yelp:
  test_pairs: 10000
  holdout:
    BCIPM paper, Table 2:
      mfbpr: [0.0327, 0.0159]
      lightgcn: [0.0400, 0.0202]
      rgcn: [0.0348, 0.0176]
      nmtr: [0.0324, 0.0160]
      mbgcn: [0.0356, 0.0183]
      smbrec: [0.0353, 0.0173]
      crgcn: [0.0367, 0.0178]
      mbcgcn: [0.0355, 0.0164]
      pkef: [0.0423, 0.0210]
      bcipm: [0.0502, 0.0244]
ml10m:
  test_pairs: 10000
  holdout:
    BCIPM paper, Table 2:
      mfbpr: [0.0585, 0.0274]
      lightgcn: [0.0662, 0.0319]
      rgcn: [0.0552, 0.0262]
      nmtr: [0.0451, 0.0202]
      mbgcn: [0.0469, 0.0228]
      smbrec: [0.0340, 0.0164]
      crgcn: [0.0502, 0.0239]
      mbcgcn: [0.0627, 0.0302]
      pkef: [0.0591, 0.0264]
      bcipm: [0.0810, 0.0392]
jdata:
  test_pairs: 11500
  refit:
    MEMBER's online appendix:
      member: [0.6618, 0.4425]
taobao-small:
  test_pairs: 15449
  refit:
    CascadingRank's README:
      cascadingrank: [0.3324, 0.1626]
    MuLe's README:
      mule: [0.1918, 0.1103]
