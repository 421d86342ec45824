import pytest
import torch

from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.attention import AttentionConv
from tests import dense
from tests.helpers import create_small_graph


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("query_side", ["sender", "receiver"])
@pytest.mark.parametrize("scale", [1, 30])
def test_matches_dense_attention(fuse, query_side, scale):
    graph = create_small_graph()
    mask = dense.build_adjacency(dense.get_interactions(graph, "cart"))
    torch.manual_seed(0)
    x, query, grad_output = (torch.randn(len(mask), 5, requires_grad=True) for _ in range(3))
    a = (scale * query @ x.T).masked_fill(mask == 0, -1e9).softmax(1) * mask
    expected = (a.T if query_side == "sender" else a) @ x

    conv = AttentionConv(query_side)
    conv.fuse = fuse
    actual = conv(x, scale * query, adjacency(graph.get_interactions(["cart"])))
    results = [(y, torch.autograd.grad(y, (x, query), grad_output)) for y in (actual, expected)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
