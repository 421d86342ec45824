import pytest
import torch
import torch.nn.functional as F

from pygmbr.errors import PygmbrError
from pygmbr.models.mule import MuLe
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs
from tests.helpers import create_small_graph


def fuse_embeddings(query, parts, weight):
    logits = torch.stack([torch.cat([query, y], 1) @ weight for y in parts])
    return (logits.softmax(0) * torch.stack(parts)).sum(0)


def check_dense_reference(graph, **options):
    """The reference computes both fusions, with random weights where the model omits them."""
    model, batch = dense.build_model(MuLe(dim=8, **options), graph)
    *auxiliary, target = stages = dense.get_stages(graph)
    harmonic = [1 / (layer + 1) for layer in range(model.layers)]
    g = dense.propagate_normalized(
        dense.get_interactions(graph, *graph.behaviors), model.table, harmonic
    )
    xs = [dense.propagate_normalized(r, g, harmonic) for r in stages]
    parts = []
    for r, x in zip(auxiliary, xs, strict=False):
        mask, h, c = dense.build_adjacency(r * (1 - target)), x, x
        for layer in range(model.attention_layers):
            a = (xs[-1] @ h.T).masked_fill(mask == 0, -1e9).softmax(1) * mask
            h = F.normalize((a.T if model.asker == "sender" else a) @ h, dim=1)
            c = c + h / (layer + 1)
        parts += [c, dense.propagate_normalized(r * target, x, harmonic)]
    query = fuse_embeddings(xs[-1], xs, torch.randn(16, 1))
    z = fuse_embeddings(query, parts, torch.cat([torch.randn(8, 1), model.theta]))
    scores = dense.compute_scores(graph, z)
    dense.assert_matches_reference(
        model, batch, scores, {"bpr": dense.compute_bpr_terms(scores, batch).mean()}
    )


@parametrize_graphs("one behavior", "all targets", "sparse")
@pytest.mark.parametrize("asker", ["sender", "receiver"])
def test_matches_dense_reference(graph, asker):
    check_dense_reference(graph, asker=asker, attention_layers=3)


def test_matches_dense_reference_with_node_subset():
    check_dense_reference(
        create_small_graph(users=150, items=150, count=3000), layers=2, attention_layers=1
    )


def test_missing_auxiliary_behavior_raises():
    with pytest.raises(PygmbrError, match="mule needs an auxiliary behavior"):
        MuLe().build(GRAPHS["one behavior"])
