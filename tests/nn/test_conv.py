import pytest
import torch
from torch_geometric.nn import LGConv

from pygmbr.nn import BIPN, SumConv, bipn
from pygmbr.nn.adjacency import adjacency, biadjacency
from tests import dense
from tests.gradients import assert_close_with_gradients
from tests.helpers import create_small_graph

BACKENDS = ["torch", pytest.param("torch_sparse", marks=pytest.mark.extras)]


def run_unfused(layer, *arguments):
    calls = []
    layer.fuse = False
    with layer.register_message_forward_hook(lambda *_: calls.append(1)):
        result = layer(*arguments)
    layer.fuse = True
    assert calls
    return result


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(3))
def test_fused_sum_matches_unfused_and_dense(seed, backend):
    graph, conv = create_small_graph(seed).with_backend(backend), SumConv()
    pairs, r = graph.target_pairs(), dense.get_interactions(graph, "buy")
    rows = torch.tensor([20, 1, 7])
    for matrix, expected in [
        (adjacency(pairs), dense.build_symmetric_adjacency(r)),
        (adjacency(pairs, "row"), dense.build_mean_adjacency(r)),
        (adjacency(pairs, None), dense.build_adjacency(r)),
        (adjacency(pairs).select_rows(rows), dense.build_symmetric_adjacency(r)[rows]),
        (biadjacency(pairs).t, r.T),
    ]:
        x = torch.randn(expected.shape[1], 5, requires_grad=True)
        assert_close_with_gradients(conv(x, matrix), expected @ x, x)
        assert_close_with_gradients(conv(x, matrix), run_unfused(conv, x, matrix), x)


def test_symmetric_adjacency_matches_lgconv():
    graph = create_small_graph()
    pairs, x = graph.all_pairs(), torch.randn(graph.num_nodes, 5)
    edges = torch.stack([pairs.user, pairs.item + graph.num_users])
    expected = LGConv()(x, torch.cat([edges, edges.flip(0)], 1))
    torch.testing.assert_close(SumConv()(x, adjacency(pairs)), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sddmm_values_are_differentiable(backend):
    graph = create_small_graph().with_backend(backend)
    matrix, r = biadjacency(graph.target_pairs()), dense.get_interactions(graph, "buy")
    users, items = (torch.randn(size, 4, requires_grad=True) for size in r.shape)
    weighted = matrix.with_values(matrix.index.sddmm(users, items))
    assert_close_with_gradients(weighted @ items, (r * (users @ items.T)) @ items, (users, items))


@pytest.mark.parametrize("bias", [False, True])
def test_fused_bipn_matches_unfused(bias, monkeypatch):
    monkeypatch.setattr(bipn, "_BLOCK_SIZE", 7)
    graph, layer = create_small_graph(), BIPN(6, 3, bias, True, True)
    users, items = (
        torch.randn(n, 6, requires_grad=True) for n in (graph.num_users, graph.num_items)
    )
    behavior = torch.arange(graph.num_users) % 3
    arguments = users, behavior, items, biadjacency(graph.target_pairs())
    inputs = users, items, *(p for p in layer.parameters() if p.requires_grad)
    assert_close_with_gradients(layer(*arguments), run_unfused(layer, *arguments), inputs)
