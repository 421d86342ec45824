import pytest
import torch

from pygmbr.models.rgcn import RGCN
from tests import dense
from tests.graphs import parametrize_graphs


@parametrize_graphs()
@pytest.mark.parametrize("layers", [1, 3])
def test_matches_dense_reference(graph, layers):
    model, batch = dense.build_model(RGCN(dim=8, layers=layers, l2=0.1), graph)
    p, q = dense.split_embeddings(graph, model.table)
    for layer in range(layers):
        users, items = p @ model.self_weight[layer], q @ model.self_weight[layer]
        for b, name in enumerate(graph.behaviors):
            r = dense.get_interactions(graph, name)
            to_users, to_items = model.relation_weight[layer, :, b]
            users = users + r @ q @ to_users / r.sum(1).clamp(min=1)[:, None]
            items = items + r.T @ p @ to_items / r.sum(0).clamp(min=1)[:, None]
        p, q = (users, items) if layer == layers - 1 else (users.relu(), items.relu())
    scores = p @ torch.diag(model.decoder) @ q.T
    dense.assert_matches_reference(
        model, batch, scores, dense.compute_triple_losses(graph, scores, model.table, batch)
    )
