import pytest
import torch

from pygmbr.models.popularity import Popularity
from pygmbr.models.visited import Visited
from tests import dense
from tests.helpers import create_small_graph


def compute_scores(model, graph):
    model.build(graph)
    return model.score(model.encode(), torch.arange(graph.num_users))


def test_popularity_counts_buyers():
    graph = create_small_graph()
    buyers = dense.get_interactions(graph, "buy").sum(0)
    assert compute_scores(Popularity(), graph).equal(buyers.expand(graph.num_users, -1))


@pytest.mark.parametrize("deeper_first", [False, True])
def test_visited_orders_by_tier_and_then_conversion(deeper_first):
    graph = create_small_graph()
    visits, cart, buy = (
        dense.get_interactions(graph, *b) for b in (["view", "cart"], ["cart"], ["buy"])
    )
    rate = (buy.sum(0) + 0.5) / (visits.sum(0) + 10)
    expected = 100 * (visits + deeper_first * cart).double() + rate
    scores = compute_scores(Visited(deeper_first=deeper_first), graph)
    assert scores.argsort(dim=1, stable=True).equal(expected.argsort(dim=1, stable=True))
