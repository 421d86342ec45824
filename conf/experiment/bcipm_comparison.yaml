# @package _global_
# Table 2 of the BCIPM paper, with the simple baselines.
experiment:
  name: bcipm_comparison

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: popularity,visited,mfbpr,lightgcn,rgcn,nmtr,mbgcn,smbrec,crgcn,mbcgcn,pkef,bcipm
