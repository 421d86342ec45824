import pytest
import torch

from pygmbr.models.mbgcn import MBGCN
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs


@parametrize_graphs()
@pytest.mark.parametrize(("mu", "negatives"), [(1.0, 1), (0.3, 2)])
def test_matches_dense_reference(graph, mu, negatives):
    model, batch = dense.build_model(MBGCN(dim=8, mu=mu, negatives=negatives, l2=0.1), graph)
    stages, (p, q) = dense.get_stages(graph), dense.split_embeddings(graph, model.table)
    counts = [r.sum(1, keepdim=True) for r in stages]
    averages = [r / (n + 1e-8) for r, n in zip(stages, counts, strict=True)]
    weighted = [w * n for w, n in zip(model.behavior_weight, counts, strict=True)]
    history = sum(
        wn / (sum(weighted) + 1e-8) * (average @ q)
        for wn, average in zip(weighted, averages, strict=True)
    )
    x_users = torch.cat([p, history @ model.weight], 1)
    x_items = torch.cat([q, stages[-1].T @ p @ model.weight], 1)
    scores = x_users @ x_items.T
    for b, r in enumerate(stages):
        g = r.T @ r
        y = torch.cat([q, g @ q / (g.sum(1, keepdim=True) + 1e-8) @ model.item_weight[b]], 1)
        scores = scores + mu / len(stages) * averages[b] @ y @ model.relevance[b] @ y.T

    items = torch.cat([batch.positive, batch.negatives.flatten()])
    penalty = (2 * (x_users[batch.user] ** 2).sum() + (x_items[items] ** 2).sum()) / len(batch.user)
    losses = {"bpr": dense.compute_bpr_terms(scores, batch).mean(), "l2": 0.1 * penalty}
    dense.assert_matches_reference(model, batch, scores, losses)


def test_pretraining_matches_mfbpr_and_normalizes_embeddings():
    graph = GRAPHS["three behaviors"]
    model, batch = dense.build_model(MBGCN(dim=8), graph)
    (phase,) = model.pretraining(graph)
    expected = dense.compute_bpr_terms(dense.compute_scores(graph, model.table), batch).mean()
    torch.testing.assert_close(phase.loss(batch)["bpr"], expected)
    normalized = model.table / model.table.norm(dim=1, keepdim=True)
    with torch.no_grad():
        phase.finish()
    torch.testing.assert_close(model.table.data, normalized)
    assert MBGCN(pretrain_epochs=0).pretraining(graph) == []


@pytest.mark.parametrize(("edge_rate", "feature_rate"), [(0.0, 0.0), (0.5, 0.0), (0.0, 0.5)])
def test_dropout_applies_only_in_training(edge_rate, feature_rate):
    model = MBGCN(dim=8, edge_dropout=edge_rate, dropout=feature_rate)
    model, batch = dense.build_model(model, GRAPHS["three behaviors"])
    assert (model.loss(batch) == model.train().loss(batch)) == (edge_rate == feature_rate == 0)
