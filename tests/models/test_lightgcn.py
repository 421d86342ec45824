import pytest

from pygmbr.models.lightgcn import LightGCN
from tests import dense
from tests.graphs import parametrize_graphs


@parametrize_graphs()
@pytest.mark.parametrize(("source", "layers"), [("target", 2), ("all", 3), ("target", 0)])
def test_matches_dense_reference(graph, source, layers):
    model, batch = dense.build_model(LightGCN(dim=8, layers=layers, graph=source, l2=0.1), graph)
    r = dense.get_interactions(graph, *(graph.behaviors if source == "all" else graph.task.target))
    scores = dense.compute_scores(graph, dense.propagate_mean(r, model.table, layers))
    dense.assert_matches_reference(
        model, batch, scores, dense.compute_triple_losses(graph, scores, model.table, batch)
    )
