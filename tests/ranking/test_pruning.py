import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygmbr.errors import PygmbrError
from pygmbr.models.mfbpr import MFBPR
from pygmbr.ranking import pruning
from tests.helpers import create_small_graph
from tests.ranking.helpers import create_ranker

GRAPH = create_small_graph(users=600, items=1000, count=15_000)
USERS = torch.arange(GRAPH.num_users)


def create_factor_ranker(seed, norm_exponent):
    """Small integers have exact products and many ties. Some users have a zero vector."""
    torch.manual_seed(seed)
    user, item = (torch.randint(-3, 4, (count, 4)) for count in (len(USERS), GRAPH.num_items))
    scale = (1 + 20 * torch.rand(len(item), 1) ** norm_exponent).floor()
    encoding = {"user": (user * (USERS % 50 > 0)[:, None]).float(), "item": item * scale}
    return replace(create_ranker(MFBPR(dim=4), GRAPH), encoding=encoding)


@given(
    seed=st.integers(0, 1000),
    k=st.sampled_from([1, 5, 40]),
    norm_exponent=st.sampled_from([0, 1, 8]),
    denied_fraction=st.sampled_from([0, 0.5, 0.999]),
)
def test_lists_match_stable_sort(seed, k, norm_exponent, denied_fraction):
    ranker = create_factor_ranker(seed, norm_exponent)
    denied, target = torch.rand(GRAPH.num_items) < denied_fraction, GRAPH.target_pairs()
    expected = (ranker.encoding["user"] @ ranker.encoding["item"].T).masked_fill(denied, -math.inf)
    expected[target.user, target.item] = -math.inf
    expected_scores, expected_items = (
        x[:, :k] for x in expected.sort(descending=True, stable=True)
    )
    items, scores = ranker.rank_items(USERS, k, denied)
    assert scores.equal(expected_scores)
    assert items.equal(expected_items.masked_fill(expected_scores == -math.inf, -1))


def test_short_item_vectors_are_skipped(monkeypatch):
    score_counts = []

    def count_scores(left, right):
        score_counts.append(len(left) * len(right))
        return left @ right.T

    monkeypatch.setattr(pruning, "compute_inner_products", count_scores)
    create_factor_ranker(0, norm_exponent=8).rank_items(USERS, 5)
    assert 0 < sum(score_counts) < 0.7 * GRAPH.num_users * GRAPH.num_items


@pytest.mark.parametrize("side", ["user", "item"])
def test_nan_embedding_raises(side):
    ranker = create_factor_ranker(0, norm_exponent=8)
    ranker.encoding[side][301] = math.nan
    with pytest.raises(PygmbrError, match="Scores contain NaN"):
        ranker.rank_items(USERS, 5)
