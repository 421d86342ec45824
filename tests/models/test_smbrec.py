import math

import pytest
import torch
import torch.nn.functional as F

from pygmbr.models.smbrec import SMBRec
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs


def compute_contrast(target, other, nodes, r, threshold):
    """Return the contrastive loss of users or items, whichever are the rows of `r`."""

    def is_positive(u, v):
        shared = float(r[u] @ r[v])
        if u == v or threshold is None or not shared:
            return u == v
        return math.log(r.shape[1] * shared / (r[u].sum() * r[v].sum())) > threshold

    nodes, total = set(nodes.tolist()), 0
    for u in nodes:
        odds = {v: (F.cosine_similarity(target[u], other[v], dim=0) / 0.5).exp() for v in nodes}
        total = (
            total - (sum(odds[v] for v in nodes if is_positive(u, v)) / sum(odds.values())).log()
        )
    return total / len(nodes)


@parametrize_graphs()
@pytest.mark.parametrize("threshold", [None, 0.3])
def test_matches_dense_reference(graph, threshold):
    model = SMBRec(dim=8, layers=2, mu=0.7, temperature=0.5, pmi_threshold=threshold, l2=0.1)
    model, batch = dense.build_model(model, graph)
    stages = dense.get_stages(graph)
    views = [dense.split_embeddings(graph, dense.propagate_mean(r, model.table, 2)) for r in stages]
    alpha = (torch.stack([r.sum(1) for r in stages], 1) * model.behavior_weight.T).softmax(1)
    mixed = sum(alpha[:, [b]] * users for b, (users, _) in enumerate(views))
    z_users = mixed @ model.user_weight + model.bias[0]
    z_items = torch.cat([items for _, items in views], 1) @ model.item_weight + model.bias[1]
    scores = z_users @ z_items.T

    losses = dense.compute_triple_losses(graph, scores, model.table, batch)
    *auxiliary, (target_users, target_items) = views
    if auxiliary:
        losses["contrast"] = 0.7 * sum(
            compute_contrast(target_users, users, batch.user, stages[-1], threshold)
            + compute_contrast(target_items, items, batch.positive, stages[-1].T, threshold)
            for users, items in auxiliary
        )
    dense.assert_matches_reference(model, batch, scores, losses)


def test_contrastive_loss_of_single_node_is_zero():
    model, batch = dense.build_model(SMBRec(dim=8, contrast_nodes=1), GRAPHS["three behaviors"])
    assert model.loss(batch)["contrast"].item() == pytest.approx(0, abs=1e-5)
