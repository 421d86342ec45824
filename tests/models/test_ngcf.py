import pytest
import torch
import torch.nn.functional as F

from pygmbr.models.ngcf import NGCF
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs


@parametrize_graphs()
@pytest.mark.parametrize(
    ("form", "source", "layers"), [("code", "target", 2), ("code", "all", 1), ("paper", "all", 3)]
)
def test_matches_dense_reference(graph, form, source, layers):
    model, batch = dense.build_model(
        NGCF(dim=8, layers=layers, form=form, graph=source, l2=0.1), graph
    )
    r = dense.get_interactions(graph, *(graph.behaviors if source == "all" else graph.task.target))
    looped = dense.build_adjacency(r) + torch.eye(sum(r.shape))
    x = z = model.table
    for layer, (w_1, w_2) in enumerate(model.weight):
        if form == "paper":
            y = dense.build_symmetric_adjacency(r) @ x
            x = F.leaky_relu((y + x) @ w_1 + (y * x) @ w_2, 0.2)
            z = torch.cat([z, x], 1)
        else:
            y, (c_1, c_2) = looped / looped.sum(1, keepdim=True) @ x, model.bias[layer]
            x = F.leaky_relu(y @ w_1 + c_1, 0.2) + F.leaky_relu((y * x) @ w_2 + c_2, 0.2)
            z = torch.cat([z, x / x.norm(dim=1, keepdim=True)], 1)
    scores = dense.compute_scores(graph, z)
    dense.assert_matches_reference(
        model, batch, scores, dense.compute_triple_losses(graph, scores, z, batch)
    )


@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_dropout_applies_only_in_training(rate):
    model, batch = dense.build_model(NGCF(dim=8, dropout=rate), GRAPHS["three behaviors"])
    assert (model.loss(batch) == model.train().loss(batch)) == (rate == 0)
