import pytest
import torch.nn.functional as F

from pygmbr.models.crgcn import CRGCN
from tests import dense
from tests.graphs import parametrize_graphs
from tests.helpers import create_small_graph


def check_dense_reference(graph, depths, **options):
    model, batch = dense.build_model(CRGCN(dim=8, l2=0.1, **options), graph)
    z, ranking = model.table, 0
    for b, r in enumerate(dense.get_stages(graph)):
        h = z
        for layer in range(depths[b]):
            h = dense.build_symmetric_adjacency(r) @ h + (
                model.biases[b][layer] if model.bias else 0
            )
        z = z + F.normalize(h, dim=1)
        scores = dense.compute_scores(graph, z)
        ranking = ranking + dense.compute_bpr_terms(scores, batch.triples[b]).sum() / batch.size
    losses = {"bpr": ranking, "l2": 0.1 * dense.compute_norm_penalty(graph, model.table)}
    dense.assert_matches_reference(model, batch, scores, losses)


@parametrize_graphs("sparse")
@pytest.mark.parametrize("bias", [False, True])
def test_matches_dense_reference(graph, bias):
    check_dense_reference(graph, [2] * 4, layers=2, bias=bias)


@pytest.mark.parametrize("bias", [False, True])
def test_matches_dense_reference_with_node_subset_and_per_stage_depths(bias):
    check_dense_reference(
        create_small_graph(users=150, items=150, count=900), [3, 1, 2], layers=[3, 1, 2], bias=bias
    )
