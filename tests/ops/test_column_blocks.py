import pytest
import torch

from pygmbr.nn.adjacency import adjacency
from pygmbr.ops import sparse
from pygmbr.ops.interaction_matrix import InteractionMatrix


@pytest.mark.parametrize("shape", [(200, 40), (40, 200)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_blocked_product_matches_dense_product(shape, dtype, monkeypatch):
    monkeypatch.setattr(sparse, "_BLOCK_WIDTH", 16)
    monkeypatch.setattr(sparse, "_MIN_BLOCK_ROW_LENGTH", 4)
    torch.manual_seed(0)
    ratings = (torch.rand(shape) < 0.6).to(dtype)
    ratings[3], ratings[:, -1] = 0, 0
    matrix = adjacency(InteractionMatrix.from_indices(*ratings.nonzero().T, *shape), norm=None)
    x = torch.randn(sum(shape), 5, dtype=dtype, requires_grad=True)
    users, items = x.split(shape)
    expected, actual = torch.cat([ratings @ items, ratings.T @ users]), matrix @ x

    assert sorted(map(len, matrix._partitions)) == [1, 13]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y.square().mean(), x) for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
