import torch

from pygmbr.models.mbcgcn import MBCGCN
from tests import dense
from tests.graphs import parametrize_graphs
from tests.helpers import create_small_graph


def check_dense_reference(graph, depths, layers):
    model, batch = dense.build_model(MBCGCN(dim=8, layers=layers, l2=0.1), graph)
    users, x, z, squares = graph.num_users, model.table, 0, 0
    for b, r in enumerate(dense.get_stages(graph)):
        if b:
            u, v = model.maps[b - 1]
            x = torch.cat([x[:users] @ u, x[users:] @ v])
            squares = squares + (u**2).sum() + (v**2).sum()
        x = dense.propagate_mean(r, x, depths[b])
        z = z + x
    scores, (triples,) = dense.compute_scores(graph, z), batch.triples
    losses = dense.compute_triple_losses(graph, scores, model.table, triples)
    losses["l2"] = losses["l2"] + 0.1 * squares / (2 * len(triples.user))
    dense.assert_matches_reference(model, batch, scores, losses, tolerance=1e-5)


@parametrize_graphs("sparse")
def test_matches_dense_reference(graph):
    depths = {1: [3], 2: [2, 3], 3: [2, 4, 3], 4: [2, 4, 4, 3]}[len(graph.auxiliary) + 1]
    check_dense_reference(graph, depths, [2, 4, 3])


def test_matches_dense_reference_with_node_subset_and_zero_layers():
    graph = create_small_graph(users=150, items=150, count=900)
    check_dense_reference(graph, [0, 1, 2], [0, 1, 2])
    check_dense_reference(graph, [0, 0, 0], 0)


def test_pretraining_matches_lightgcn_on_first_behavior():
    graph = create_small_graph()
    model, _ = dense.build_model(MBCGCN(dim=8, l2=0.1, pretrain_layers=3), graph)
    (phase,) = model.pretraining(graph)
    batch = next(phase.sampler.iter_epoch(16, torch.Generator().manual_seed(0)))
    views = dense.get_interactions(graph, "view")
    assert views[batch.user, batch.positive].all()
    scores = dense.compute_scores(graph, dense.propagate_mean(views, model.table, 3))
    expected = dense.compute_triple_losses(graph, scores, model.table, batch)
    torch.testing.assert_close(phase.loss(batch), expected)
    assert not MBCGCN(pretrain_epochs=0).pretraining(graph)
