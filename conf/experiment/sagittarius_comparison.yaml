# @package _global_
# The Sagittarius paper's comparison, with the simple baselines and Funnel.
experiment:
  name: sagittarius_comparison
  # That paper has no target behavior, so the single-graph models see every behavior.
  by_model:
    lightgcn: {graph: all}
    ngcf: {graph: all}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: popularity,ease,gcmc,ngcf,lightgcn,mmgcn,sagittarius,funnel
