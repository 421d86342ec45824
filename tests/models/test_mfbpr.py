import pytest

from pygmbr.models.mfbpr import MFBPR
from tests import dense
from tests.graphs import parametrize_graphs


@parametrize_graphs()
@pytest.mark.parametrize("negatives", [1, 3])
def test_matches_dense_reference(graph, negatives):
    model, batch = dense.build_model(MFBPR(dim=8, negatives=negatives, l2=0.1), graph)
    target = dense.get_stages(graph)[-1]
    assert target[batch.user, batch.positive].all()
    assert not target[batch.user[:, None], batch.negatives].any()
    scores = dense.compute_scores(graph, model.table)
    dense.assert_matches_reference(
        model, batch, scores, dense.compute_triple_losses(graph, scores, model.table, batch)
    )
