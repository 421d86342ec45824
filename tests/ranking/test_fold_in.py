from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch

from pygmbr.models import create_model
from pygmbr.ranking.fold_in import FoldIn
from tests.helpers import create_small_graph
from tests.ranking.helpers import CART, VIEW, create_histories, create_ranker, list_items


@pytest.mark.parametrize("has_times", [True, False])
def test_matches_dense_reference(has_times):
    torch.manual_seed(0)
    encoding = {"user": torch.randn(3, 4), "item": torch.randn(9, 4) * torch.arange(1, 5) + 2}
    popularity, events = torch.arange(9.0), [(2, VIEW), (9, VIEW), (5, VIEW), (2, CART)]
    histories = create_histories(events, events, users=[-1, 1], has_times=has_times)
    fold_in = FoldIn.from_encoding(create_model("mfbpr"), encoding, popularity)

    user, item = (encoding[name].double().numpy() for name in ("user", "item"))
    covariance = np.cov(item.T)
    ridge = 0.01 * covariance.trace() / 4 * np.eye(4)
    z = (item - item.mean(0)) @ scipy.linalg.inv(scipy.linalg.sqrtm(covariance + ridge))
    z = scipy.linalg.block_diag(z / np.linalg.norm(z, axis=1, keepdims=True), 1)
    query = (1 / np.array([4, 3, 2, 1]) if has_times else np.ones(4)) @ z[[2, 9, 5, 2]]
    expected = np.tile(z @ query / np.linalg.norm(query), (2, 1))
    expected[:, :9] += 0.3 * np.log(np.arange(1, 10)) / np.log(9)
    frozen = (item - item.mean(0)) @ user[1]
    expected[1, :9] += 0.5 * frozen / frozen.max()
    np.testing.assert_allclose(fold_in.score_histories(histories), expected, atol=1e-5)


def test_negative_feedback_alone_gives_fallback_order():
    graph = create_small_graph(behaviors=("dislike", "view", "buy"))
    ranker = create_ranker(create_model("mfbpr"), graph)
    lists = ranker.rank_histories(create_histories([(3, 0)]), 8)
    assert list_items(lists) == list_items(ranker.rank_items(torch.tensor([-1]), 8))


def test_needs_no_stored_events():
    ranker = create_ranker(create_model("lightgcn"), create_small_graph())
    histories = create_histories([(3, VIEW)], [(4, VIEW)], users=[-1, 2])
    actual = replace(ranker, events=None).rank_histories(histories, 5)
    torch.testing.assert_close(actual, ranker.rank_histories(histories, 5))
