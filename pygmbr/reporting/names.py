"""The names of models, data sets and metrics as papers print them."""

from pygmbr.defaults import ZOO_CLASS_NAMES

# Single-behavior models, then multi-behavior ones by year: the order of a paper's rows.
MODEL_ORDER = (
    *("popularity", "trending", "visited", "recent"),
    *("mfbpr", "ease", "ngcf", "lightgcn"),
    *("gcmc", "rgcn", "nmtr", "mmgcn", "mbgcn", "sagittarius", "smbrec", "crgcn", "mbcgcn"),
    *("mbhgcn", "pkef", "bcipm", "mule", "cascadingrank", "member", "funnel"),
)
_MODEL_NAMES = ZOO_CLASS_NAMES | {
    "gcmc": "GC-MC",
    "mbcgcn": "MB-CGCN",
    "mbhgcn": "MB-HGCN",
    "mfbpr": "MF-BPR",
    "rgcn": "R-GCN",
    "smbrec": "S-MBRec",
}
_DATASET_NAMES = {
    "demo": "Demo (generated)",
    "jdata": "JData",
    "kuairand": "KuaiRand",
    "ml10m": "ML10M",
    "movielens-100k": "MovieLens-100K",
    "movielens-10m": "MovieLens-10M",
    "movielens-1m": "MovieLens-1M",
    "taobao-small": "Taobao-S",
    "yelp-small": "Yelp-S",
}
_METRIC_NAMES = {"hr": "HR", "ndcg": "NDCG", "mrr": "MRR"}


def format_model_names(models: list[str]) -> dict[str, str]:
    """An import path is shortened to its class name, unless another model would have that name."""
    names = [_MODEL_NAMES.get(model, model.rpartition(".")[2]) for model in models]
    return {
        model: name if names.count(name) == 1 or model in _MODEL_NAMES else model
        for model, name in zip(models, names, strict=True)
    }


def format_dataset_name(dataset: str) -> str:
    return _DATASET_NAMES.get(dataset, dataset.replace("-", " ").title())


def format_metric_name(metric: str) -> str:
    """Return `Replay 1h HR@10` for `replay/1h/hr@10`."""
    *groups, name = metric.split("/")
    name, separator, cutoff = name.partition("@")
    group = " ".join(groups).replace("_", " ").capitalize()
    return f"{group} {_METRIC_NAMES.get(name, name.capitalize())}{separator}{cutoff}".strip()
