import pytest
import torch
import torch.nn.functional as F

from pygmbr.models.mmgcn import MMGCN
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs


@parametrize_graphs()
@pytest.mark.parametrize(("combine", "layers"), [("add", 2), ("add", 1), ("concat", 3)])
def test_matches_dense_reference(graph, combine, layers):
    model = MMGCN(dim=8, layers=layers, combine=combine, negatives=2, l2=0.1)
    model, batch = dense.build_model(model, graph)
    z = 0
    for b, name in enumerate(graph.behaviors):
        t = dense.build_mean_adjacency(dense.get_interactions(graph, name))
        x = model.tables[b] / model.tables[b].norm(dim=1, keepdim=True)
        for n in range(layers):
            h = F.leaky_relu(t @ x @ model.message_weight[b, n], 0.01)
            y = F.leaky_relu(x @ model.self_weight[b, n] + model.self_bias[b, n], 0.01)
            y = y + model.table
            w, c = model.out_weight[b, n], model.out_bias[b, n]
            x = h @ w + c + y if combine == "add" else torch.cat([h, y], 1) @ w + c
            x = F.leaky_relu(x, 0.01)
        z = z + x / len(graph.behaviors)
    scores = dense.compute_scores(graph, z)

    p, q = dense.split_embeddings(graph, model.table**2)
    items = torch.cat([batch.positive, batch.negatives.flatten()])
    penalty = p[batch.user].mean() + q[items].mean()
    losses = {"bpr": dense.compute_bpr_terms(scores, batch).mean(), "l2": 0.1 * penalty}
    dense.assert_matches_reference(model, batch, scores, losses)


@pytest.mark.parametrize("positives", ["all", "target"])
def test_epoch_covers_selected_positives(positives):
    graph = GRAPHS["three behaviors"]
    r = dense.get_interactions(graph, *(graph.behaviors if positives == "all" else ["buy"]))
    (batch,) = MMGCN(positives=positives).sampler(graph).iter_epoch(1000, torch.Generator())
    assert torch.equal(torch.stack([batch.user, batch.positive], 1), r.nonzero())
    assert not r[batch.user[:, None], batch.negatives].any()


def test_all_embeddings_use_the_unscaled_learning_rate():
    model, _ = dense.build_model(MMGCN(dim=8, matrix_lr_scale=0.5), GRAPHS["three behaviors"])
    embeddings, matrices = model.get_parameter_groups(2.0)
    assert set(embeddings["params"]) == {model.table, *model.tables}
    assert (embeddings["lr"], matrices["lr"]) == (2.0, 1.0)
