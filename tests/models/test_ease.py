import pytest
import torch

import pygmbr
from pygmbr.models.ease import EASE
from tests import dense
from tests.helpers import create_small_graph
from tests.ranking.helpers import BUY, CART, VIEW, create_histories, create_ranker


def test_matches_per_item_ridge_regression():
    graph, model = create_small_graph(users=40, items=30, count=200), EASE(l2=2.0)
    model.build(graph)
    model.solve(graph)
    scores = model.score(model.encode(), torch.arange(graph.num_users))

    r = dense.get_interactions(graph, "buy")
    has_buyers = r.sum(0) > 0
    assert not r.any(1).all()
    for item in has_buyers.nonzero().flatten():
        others = r.index_fill(1, item, 0)
        weights = torch.linalg.solve(
            others.T @ others + 2 * torch.eye(r.shape[1]), others.T @ r[:, item]
        )
        expected = torch.where(r.any(1), others @ weights, r[:, item].sum())
        torch.testing.assert_close(scores[:, item], expected)
    assert scores[:, ~has_buyers].max() < scores[:, has_buyers].min()


def test_exceeding_max_items_raises():
    with pytest.raises(pygmbr.PygmbrError, match=r"model\.max_items=5"):
        pygmbr.fit(EASE(max_items=5), pygmbr.load_dataset("demo", users=50, items=30))


def test_history_without_target_uses_auxiliary_events():
    ranker = create_ranker(EASE(l2=2.0), create_small_graph(users=40, items=30, count=400))
    histories = create_histories([(4, VIEW), (4, CART)], [(4, BUY)], [(4, BUY), (5, VIEW)])
    viewed, bought, both = ranker.model.score_histories(ranker.encoding, histories)
    assert viewed.equal(bought) and both.equal(bought)
