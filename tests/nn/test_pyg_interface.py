"""The layers on PyG's adjacency types, against PyG's own layers."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch_geometric import EdgeIndex
from torch_geometric.nn import HeteroConv, LGConv, SimpleConv
from torch_geometric.utils import softmax

from pygmbr.errors import PygmbrError
from pygmbr.nn import BIPN, AttentionConv, MeanProp, NormProp, SumConv, to_sparse_matrix
from tests.gradients import assert_close_with_gradients

NODE_COUNT = 9


@pytest.fixture
def edge_index():
    """Directed and unsorted, with duplicates and self-loops. The last node is isolated."""
    edges = torch.randint(NODE_COUNT - 1, (2, 30))
    return torch.cat([edges, edges[:, :5], torch.tensor([[3], [3]])], 1)


@pytest.fixture
def x():
    return torch.randn(NODE_COUNT, 4, requires_grad=True)


def create_arguments(kind, edge_index, edge_weight):
    shape = NODE_COUNT, NODE_COUNT
    match kind:
        case "int64" | "int32":
            return edge_index.to(getattr(torch, kind)), edge_weight
        case "EdgeIndex":
            return EdgeIndex(edge_index), edge_weight
        case "SparseMatrix":
            return (to_sparse_matrix(edge_index, edge_weight, shape),)
        case "SparseTensor":
            from torch_sparse import SparseTensor

            return (SparseTensor.from_edge_index(edge_index, edge_weight, shape).t(),)
    values = torch.ones(edge_index.shape[1]) if edge_weight is None else edge_weight
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), values, shape, check_invariants=True)
    return (adj_t if kind == "coo" else adj_t.coalesce().to_sparse(layout=getattr(torch, kind)),)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "kind",
    [
        *("int64", "int32", "EdgeIndex", "SparseMatrix", "coo", "sparse_csr", "sparse_csc"),
        pytest.param("SparseTensor", marks=pytest.mark.extras),
    ],
)
def test_sum_conv_matches_lgconv(kind, is_weighted, edge_index, x):
    edge_weight = torch.randn(edge_index.shape[1], requires_grad=True) if is_weighted else None
    expected = LGConv(normalize=False)(x, edge_index, edge_weight)
    conv = SumConv()
    with conv.register_message_forward_hook(lambda *_: pytest.fail("propagation is not fused")):
        actual = conv(x, *create_arguments(kind, edge_index, edge_weight))
    assert_close_with_gradients(actual, expected, (x, edge_weight) if is_weighted else x)


@pytest.mark.parametrize("edge_count", [0, 20])
def test_sum_conv_on_bipartite_graph(edge_count, x):
    edge_index = torch.stack([torch.randint(count, (edge_count,)) for count in (NODE_COUNT, 3)])
    x_target, size = torch.randn(4, 4), (NODE_COUNT, 4)
    expected = SimpleConv()((x, x_target), edge_index)
    edge_type = "user", "buy", "item"
    hetero_conv = HeteroConv({edge_type: SumConv()})
    for actual in (
        SumConv()(x, edge_index, size=size),
        SumConv()(x, EdgeIndex(edge_index, sparse_size=size)),
        hetero_conv({"user": x, "item": x_target}, {edge_type: edge_index})["item"],
    ):
        assert_close_with_gradients(actual, expected, x)


def test_sum_conv_in_float64(edge_index, x):
    edge_weight = torch.rand(edge_index.shape[1], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(SumConv(), (x.double(), edge_index, edge_weight))
    assert SumConv()(x.double(), edge_index).dtype == torch.float64


def test_gradient_follows_updated_edge_weight(edge_index, x):
    """The transpose must not be cached across in-place updates of a parameter."""
    matrix = to_sparse_matrix(edge_index, size=(NODE_COUNT, NODE_COUNT))
    matrix = matrix.with_values(torch.nn.Parameter(torch.ones_like(matrix.value)))
    (before,) = torch.autograd.grad(SumConv()(x, matrix).sum(), x)
    with torch.no_grad():
        matrix.value.mul_(3)
    (after,) = torch.autograd.grad(SumConv()(x, matrix).sum(), x)
    torch.testing.assert_close(after, 3 * before)


@pytest.mark.parametrize("rows", [None, torch.tensor([5]), torch.tensor([8, 0, 3, 0])])
def test_multi_layer_propagation_matches_stacked_lgconv(rows, edge_index, x):
    edge_weight, selection = torch.rand(edge_index.shape[1]), slice(None) if rows is None else rows

    def convolve(h):
        return LGConv(normalize=False)(h, edge_index, edge_weight)

    expected = (x + convolve(x) + convolve(convolve(x))) / 3
    actual = MeanProp(2)(x, edge_index, rows, edge_weight=edge_weight)
    assert_close_with_gradients(actual, expected[selection], x)

    first = F.normalize(convolve(x))
    expected = x + first + 0.5 * F.normalize(convolve(first))
    actual = NormProp([1, 0.5])(x, edge_index, rows, edge_weight=edge_weight)
    assert_close_with_gradients(actual, expected[selection], x)

    expected = LGConv(normalize=False)(x, edge_index)[selection]
    assert_close_with_gradients(SumConv().at(x, edge_index, rows), expected, x)


def test_attention_on_edge_index(edge_index, x):
    query, (source, target) = torch.randn_like(x, requires_grad=True), edge_index
    weight = softmax((query[target] * x[source]).sum(1), target)
    expected = LGConv(normalize=False)(x, edge_index, weight)
    actual = AttentionConv("receiver")(x, query, edge_index)
    assert_close_with_gradients(actual, expected, (x, query))


def test_bipn_on_edge_index(x):
    layer, users, behavior = BIPN(4, 2, True, True, True), torch.randn(3, 4), torch.arange(3) % 2
    item, user = torch.randint(NODE_COUNT, (20,)), torch.randint(3, (20,))
    messages = layer.message(users[user], x[item], behavior[user, None])
    expected = torch.zeros_like(users).index_add(0, user, messages)
    assert_close_with_gradients(layer(users, behavior, x, torch.stack([item, user])), expected, x)


@pytest.mark.parametrize(
    "create_layer",
    [
        SumConv,
        lambda: MeanProp(2),
        lambda: NormProp([1.0]),
        lambda: AttentionConv("sender"),
        lambda: BIPN(4, 3, True, True, False),
    ],
)
def test_reset_parameters_restores_initial_state(create_layer):
    torch.manual_seed(1)
    layer = create_layer()
    expected = deepcopy(layer.state_dict())
    for parameter in layer.parameters():
        parameter.data.add_(1)
    torch.manual_seed(1)
    layer.reset_parameters()
    torch.testing.assert_close(layer.state_dict(), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.tensor([[0], [9]]),), r"target index 9, outside \[0, 9\)"),
        ((torch.tensor([[-1], [0]]),), "source index -1"),
        ((torch.zeros(5, 2, dtype=torch.long),), r"shape \(2, edges\)"),
        ((torch.eye(2),), "integer tensor"),
        (([[0], [1]],), "not list"),
        ((torch.tensor([[0], [1]]), torch.ones(2)), "2 values, but edge_index has 1 edges"),
        ((torch.tensor([[0], [1]]), None, (5, 5)), r"size\[0\] is 5, but x has 9 rows"),
        ((torch.eye(9).to_sparse(), torch.ones(9)), "edge_weight must be None"),
        ((torch.eye(5).to_sparse(),), "5 source nodes, but the features or size give 9"),
    ],
)
def test_invalid_graph_raises(arguments, message, x):
    with pytest.raises(PygmbrError, match=message):
        SumConv()(x, *arguments)
