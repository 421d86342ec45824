import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygmbr.errors import PygmbrError
from pygmbr.ops.top_k import select_top_k


@given(
    seed=st.integers(0, 1000),
    items=st.sampled_from([1, 7, 100, 700, 1025, 9000]),
    k=st.sampled_from([1, 2, 10]),
    levels=st.sampled_from([1, 3, 200, 10**6]),
    excluded_fraction=st.sampled_from([0, 0.3, 0.999]),
)
def test_matches_stable_sort(seed, items, k, levels, excluded_fraction):
    torch.manual_seed(seed)
    scores = torch.randint(levels, (5, items)) * torch.randn(5, items).sign()
    masked, denied = torch.rand(5, items) < excluded_fraction, torch.rand(items) < 0.1
    scores.masked_fill_(masked | denied, -math.inf)
    expected = scores.sort(descending=True, stable=True)
    top_items, values = map(torch.from_numpy, select_top_k(scores, min(k, items)))
    assert values.equal(expected.values[:, :k]) and top_items.equal(expected.indices[:, :k])


def test_nan_scores_raise():
    scores = torch.rand(1, 5000).index_fill_(1, torch.tensor([77]), math.nan)
    with pytest.raises(PygmbrError, match="Scores contain NaN"):
        select_top_k(scores, 3)
