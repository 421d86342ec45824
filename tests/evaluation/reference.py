"""Metrics computed on ids with sets and loops, as the reference for the evaluators."""

import math
from collections import defaultdict
from statistics import fmean


def group_items(pairs):
    items = defaultdict(set)
    for user, item in pairs:
        items[user].add(item)
    return items


def compute_scores(lists, pairs, prefix="", k=10):
    """Return `users`, HR and NDCG of `lists`, a list of items by user, against the label pairs."""
    hits, gains = [], []
    for user, labels in group_items(pairs).items():
        ranks = [rank for rank, item in enumerate(lists.get(user, [])[:k]) if item in labels]
        ideal = sum(1 / math.log2(rank + 2) for rank in range(min(k, len(labels))))
        hits.append(bool(ranks))
        gains.append(sum(1 / math.log2(rank + 2) for rank in ranks) / ideal)
    return {
        f"{prefix}users": len(hits),
        f"{prefix}hr@{k}": fmean(hits or [0]),
        f"{prefix}ndcg@{k}": fmean(gains or [0]),
    }


def select_metrics(metrics, names):
    return {name: metrics[name] for name in names}
