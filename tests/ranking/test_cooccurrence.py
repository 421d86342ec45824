from dataclasses import replace

import numpy as np
import pytest
import torch

from pygmbr.data.graph import build_graph
from pygmbr.data.task import Task
from pygmbr.errors import PygmbrError
from pygmbr.models.popularity import Popularity
from tests import dense
from tests.helpers import FUNNEL, create_events, create_small_graph
from tests.ranking.helpers import create_ranker, list_items

MINUTE = 60_000_000


def find_related_ids(rows, query, relation, behaviors=FUNNEL):
    graph = build_graph(create_events(rows, behaviors), Task(("buy",), ("buy",), {}, "time"))
    items = graph.events.items
    indices = torch.from_numpy(items.lookup_indices(query))
    lists = create_ranker(Popularity(), graph).rank_similar_items(indices, 3, relation)
    return [[items.ids[item].as_py() for item in row] for row in list_items(lists)]


@pytest.mark.parametrize("has_events", [True, False])
def test_similar_matches_dense_reference(has_events):
    graph = create_small_graph(users=30, items=40, count=250)
    ranker = create_ranker(Popularity(), graph)
    ranker = ranker if has_events else replace(ranker, events=None)
    items, scores = ranker.rank_similar_items(torch.arange(graph.num_items), graph.num_items)

    r = dense.get_interactions(graph, *(FUNNEL if has_events else ["buy"]))
    sizes, degree = r.sum(1), r.sum(0)
    weights = sizes.clamp(min=1).rsqrt()
    counts = (r.T * weights @ r).fill_diagonal_(0)
    expectation = degree.outer(degree) * (weights * sizes * (sizes - 1)).sum() / r.sum() ** 2
    expected = (counts - expectation) / (degree + 20).outer(degree + 20).sqrt()
    expected[counts == 0] = -torch.inf
    torch.testing.assert_close(scores, expected.sort(descending=True).values)
    torch.testing.assert_close(
        scores[items >= 0], expected.gather(1, items.clamp(min=0))[items >= 0]
    )


def test_bestsellers_are_not_similar_to_every_item():
    rng = np.random.default_rng(0)
    rows = [(user, f"top{n}", "view") for user in range(400) for n in range(3)]
    rows += [(u, f"c{u % 4}-{i}", "view") for u in range(400) for i in rng.choice(20, 4)]
    for related in find_related_ids(rows, [f"c1-{item}" for item in range(20)], "similar"):
        assert len(related) == 3 and all(item.startswith("c1-") for item in related)


def test_bought_together_needs_one_basket():
    rows = [("a", "tent", "buy", 0), ("a", "pegs", "buy", 50 * MINUTE), ("a", "map", "view", 1)]
    rows += [("a", "sofa", "buy", 120 * MINUTE), ("b", "lamp", "buy", 120 * MINUTE)]
    query = ["tent", "sofa", "map", "unknown"]
    assert find_related_ids(rows, query, "bought_together") == [["pegs"], [], [], []]
    (without_times,) = find_related_ids([row[:3] for row in rows], ["tent"], "bought_together")
    assert set(without_times) == {"pegs", "sofa"}


def test_negative_feedback_relates_no_items():
    rows = [("a", "x", "buy"), ("a", "y", "dislike"), ("a", "z", "view")]
    assert find_related_ids(rows, ["x"], "similar", ("dislike", "view", "buy")) == [["z"]]


def test_unknown_relation_raises():
    with pytest.raises(PygmbrError, match="relation must be similar or bought_together"):
        find_related_ids([("a", "x", "buy")], ["x"], "alike")
