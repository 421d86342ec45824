import pytest
import torch
import torch.nn.functional as F

from pygmbr.models.gcmc import GCMC
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs


@parametrize_graphs()
@pytest.mark.parametrize("accumulate", ["stack", "sum"])
@pytest.mark.parametrize("norm", ["left", "symmetric"])
def test_matches_dense_reference(graph, accumulate, norm):
    model = GCMC(dim=8, hidden=13, accumulate=accumulate, norm=norm, bases=3, negatives=2)
    model, batch = dense.build_model(model, graph)
    names = sorted(graph.behaviors, key=lambda name: name in graph.task.target)
    label = torch.full((graph.num_users, graph.num_items), -1)
    for b, name in enumerate(names):
        label[dense.get_interactions(graph, name) == 1] = b
    degree = dense.build_adjacency((label >= 0).float()).sum(1).clamp(min=1)
    divisor = degree[:, None] if norm == "left" else (degree[:, None] * degree).sqrt()

    embeddings = list(model.tables)
    if accumulate == "sum":
        embeddings = [sum(embeddings[: b + 1]) for b in range(len(names))]
    m = [
        dense.build_adjacency((label == b).float()) / divisor @ e for b, e in enumerate(embeddings)
    ]
    hidden = torch.cat(m, 1) if accumulate == "stack" else sum(m)
    users, items = dense.split_embeddings(graph, hidden.relu() @ model.weight)
    forms = [
        sum(a * basis for a, basis in zip(c, model.basis, strict=True)) for c in model.mixture.T
    ]
    logits = torch.stack([users @ form @ items.T for form in forms])

    counts = {b: (label == b).sum() for b in map(names.index, graph.task.target)}
    scores = sum(count * logits[b] for b, count in counts.items()) / sum(counts.values())
    u, i, j = batch.user[:, None], batch.positive[:, None], batch.negatives
    assert (label[u, j] == -1).all()
    margin = logits[label[u, i], u, i] - logits[label[u, i], u, j]
    dense.assert_matches_reference(model, batch, scores, {"bpr": -F.logsigmoid(margin).mean()})


@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_dropout_applies_only_in_training(rate):
    model, batch = dense.build_model(GCMC(dim=8, dropout=rate), GRAPHS["three behaviors"])
    assert (model.loss(batch) == model.train().loss(batch)) == (rate == 0)
