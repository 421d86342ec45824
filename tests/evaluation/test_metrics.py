import math
from collections import defaultdict
from statistics import fmean

import pytest
import torch
from torch_geometric import metrics as pyg

import pygmbr
from pygmbr.data.events import Part
from pygmbr.evaluation.evaluator import Evaluator
from pygmbr.evaluation.metrics import (
    compute_coverage,
    compute_gini,
    compute_user_metrics,
    count_listings,
)
from tests.helpers import create_events, generate_rows, get_edge_set


@pytest.mark.parametrize("k", [1, 10, 20])
def test_metrics_match_pyg(k):
    torch.manual_seed(k)
    relevant = torch.rand(40, 60) < torch.rand(40, 1) / 2
    relevant[:, 0] = True
    lists = torch.rand(40, 60).topk(20).indices
    actual = compute_user_metrics(relevant.gather(1, lists), relevant.sum(1), k)
    actual["coverage"] = torch.tensor(compute_coverage(count_listings(lists, 60, k)))
    references = (
        pyg.LinkPredHitRatio(k),
        pyg.LinkPredNDCG(k),
        pyg.LinkPredRecall(k),
        pyg.LinkPredMRR(k),
    )
    for value, metric in zip(
        actual.values(), (*references, pyg.LinkPredCoverage(k, 60)), strict=True
    ):
        metric.update(lists[:, :k], relevant.nonzero().T)
        assert float(value.mean()) == pytest.approx(float(metric.compute()), abs=1e-6)


@pytest.mark.parametrize("counts", [[0, 0, 0, 9], [3, 3, 3], [5, 0, 1, 2, 2, 0, 7]])
def test_gini_matches_mean_absolute_difference(counts):
    expected = fmean(abs(a - b) for a in counts for b in counts) / (2 * fmean(counts))
    assert compute_gini(torch.tensor(counts)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_evaluator_matches_brute_force_with_new_users_new_items_and_short_lists(seed):
    rows = generate_rows(seed, users=25, items=18, count=900)
    rows += [("new", 1, "buy", 999), ("new", "novel", "buy", 999), (0, "novel", "buy", 999)]
    split = pygmbr.split_events(create_events(rows))
    recommender, graph = pygmbr.fit("visited", split), split.graph()
    recommender = recommender.restrict_to_graph(graph)
    measured = Evaluator(split.get_held_out(Part.TEST), graph)(recommender.ranker).metrics

    test = get_edge_set(split.graph(Part.TEST), "buy") - get_edge_set(
        split.graph(Part.VALIDATION), "buy"
    )
    visits = get_edge_set(graph, "view") | get_edge_set(graph, "cart")
    known = {pair for pair in test if pair[0] != "new"}
    groups = {"": test, "visited/": test & visits, "unvisited/": test - visits, "known/": known}
    for prefix, pairs in groups.items():
        labels = defaultdict(set)
        for user, item in pairs:
            labels[user].add(item)
        assert measured[f"{prefix}users"] == len(labels)
        for k in (10, 20):
            hits, gains = [], []
            for user, items in labels.items():
                top_items = recommender.recommend(user, k=k)["item"].to_pylist()
                gain = sum(
                    1 / math.log2(rank + 2) for rank, item in enumerate(top_items) if item in items
                )
                hits.append(gain > 0)
                gains.append(
                    gain / sum(1 / math.log2(rank + 2) for rank in range(min(k, len(items))))
                )
            assert measured[f"{prefix}hr@{k}"] == pytest.approx(fmean(hits))
            assert measured[f"{prefix}ndcg@{k}"] == pytest.approx(fmean(gains))
