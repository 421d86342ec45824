import pytest
import torch
import torch.nn.functional as F

from pygmbr.models.mbhgcn import MBHGCN
from tests import dense
from tests.graphs import parametrize_graphs
from tests.helpers import create_small_graph


def check_dense_reference(graph, **options):
    model, batch = dense.build_model(MBHGCN(dim=8, l2=0.1, **options), graph)
    stages, users = dense.get_stages(graph), graph.num_users

    def propagate_harmonic(r, x, encoder_index):
        total = x
        for layer in range(model.layers):
            bias = model.biases[encoder_index, layer] if model.bias else 0
            x = F.normalize(dense.build_symmetric_adjacency(r) @ x + bias, dim=1)
            total = total + x / (layer + 1)
        return total

    g = propagate_harmonic(dense.get_interactions(graph, *graph.behaviors), model.table, 0)
    xs = [propagate_harmonic(r, g, b + 1) for b, r in enumerate(stages)]
    weights = [model.importance[b] * r.sum(0)[:, None] for b, r in enumerate(stages)]
    items = g[users:] + sum(
        w / (sum(weights) + 1e-8) * x[users:] for w, x in zip(weights, xs, strict=True)
    )
    ranking = 0
    for query, triples in zip(xs, batch.triples, strict=True):
        logits = torch.stack([(query * x).sum(1) for x in xs]) / model.attention_dim**0.5
        z = g + sum(a[:, None] * x for a, x in zip(logits.softmax(0), xs, strict=True))
        scores = z[:users] @ items.T
        ranking = ranking + dense.compute_bpr_terms(scores, triples).sum() / batch.size
    losses = {"bpr": ranking, "l2": 0.1 * dense.compute_norm_penalty(graph, model.table)}
    dense.assert_matches_reference(model, batch, scores, losses)


@parametrize_graphs("sparse")
@pytest.mark.parametrize("bias", [False, True])
def test_matches_dense_reference(graph, bias):
    check_dense_reference(graph, layers=2, bias=bias)


@pytest.mark.parametrize(("layers", "bias"), [(1, False), (3, True)])
def test_matches_dense_reference_with_node_subset(layers, bias):
    check_dense_reference(
        create_small_graph(users=250, items=250, count=1500),
        layers=layers,
        bias=bias,
        attention_dim=8,
    )
