import pytest
import torch
import torch.nn.functional as F

from pygmbr.errors import PygmbrError
from pygmbr.models.member import MEMBER
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs
from tests.helpers import create_small_graph

OPTIONS = {
    "dim": 8,
    "layers": 2,
    "visited_global_layers": 3,
    "init_std": 0.3,
    "visited_mix": 0.7,
    "unvisited_mix": 0.4,
    "visited_contrast": 0.2,
    "unvisited_contrast": 0.3,
    "visited_temperature": 0.6,
    "unvisited_temperature": 0.9,
    "generative": 0.5,
    "negative_weight": 2.0,
    "sample_size": 10,
    "l2": 0.1,
}


def compute_reference(model, graph, batch):
    users, stages = graph.num_users, dense.get_stages(graph)

    def propagate_layers(s, x, layers=2):
        hs = [x]
        for _ in range(layers):
            hs.append(F.normalize(s @ hs[-1], dim=1) if model.form == "code" else s @ hs[-1])
        if model.form == "paper":
            return sum(hs) / len(hs)
        return x + sum((1 + 1 / n) * hs[n] for n in range(1, len(hs)))

    def compute_contrast(a, embeddings, temperature):
        a, b = (
            F.normalize(a, dim=1),
            F.normalize(propagate_layers(batch.matrix.csr.to_dense(), embeddings), dim=1),
        )
        sides = [a[r] @ b[r].T / temperature for r in (batch.users, batch.items + users)]
        return sum(F.cross_entropy(logits, torch.arange(len(logits))) for logits in sides) / 2

    unified = dense.build_symmetric_adjacency(dense.get_interactions(graph, *graph.behaviors))
    g, xs, y, s = {}, {}, {}, {}
    for expert, depth, mix in ("visited", 3, 0.7), ("unvisited", 2, 0.4):
        g[expert] = propagate_layers(unified, model.global_tables[expert], depth)
        xs[expert] = [
            propagate_layers(dense.build_symmetric_adjacency(r), model.local_tables[expert])
            for r in stages
        ]
        y[expert] = sum(xs[expert]) / len(stages)
        s[expert] = mix * dense.compute_scores(graph, g[expert])
        s[expert] = s[expert] + (1 - mix) * dense.compute_scores(graph, y[expert])
    visited = dense.get_interactions(graph, *graph.auxiliary)
    scores = visited * s["visited"] + (1 - visited) * s["unvisited"]

    if not hasattr(batch, "expert"):
        u, i, j = batch.user, batch.positive, batch.negatives[:, 0]
        parts = [x["visited"][side] for x in (g, y) for side in (slice(users), slice(users, None))]
        return scores, {
            "bpr": -F.logsigmoid(scores[u, i] - 2 * scores[u, j]).mean(),
            "l2": 0.1 * sum(part.norm() / len(part) for part in parts),
        }
    if batch.expert == "visited":
        term = compute_contrast(y["visited"], model.local_tables["visited"], 0.6)
        return scores, {"visited_contrast": 0.2 * term}
    link_losses = []
    for a, (u, i, label) in batch.link_batches.items():
        for later in xs["unvisited"][a + 1 :]:
            logits = dense.compute_scores(graph, later)[u, i]
            link_losses.append(-F.logsigmoid((2 * label - 1) * logits).mean())
    term = compute_contrast(g["unvisited"], model.global_tables["unvisited"], 0.9)
    return scores, {
        "unvisited_contrast": 0.3 * term,
        "generative": 0.5 * sum(link_losses) / len(link_losses),
    }


def check_dense_reference(graph, form):
    model, _ = dense.build_model(MEMBER(form=form, **OPTIONS), graph)
    sampler = model.sampler(graph)
    batches = list(sampler.iter_epoch(8, torch.Generator().manual_seed(0)))
    for batch in batches[:: len(batches) // 3]:
        dense.assert_matches_reference(model, batch, *compute_reference(model, graph, batch))


@parametrize_graphs("one behavior", "all targets", "sparse")
@pytest.mark.parametrize("form", ["code", "paper"])
def test_each_pass_matches_dense_reference(graph, form):
    check_dense_reference(graph, form)


def test_matches_dense_reference_with_node_subset():
    check_dense_reference(create_small_graph(users=80, items=80, count=1200), "code")


def test_views_partition_pairs_by_conversion():
    graph = create_small_graph()
    model, _ = dense.build_model(MEMBER(), graph)
    views = model.sampler(graph).views
    converted = dense.get_interactions(graph, "buy") * dense.get_interactions(graph, "view", "cart")
    unconverted = dense.get_interactions(graph, *graph.behaviors) - converted
    torch.testing.assert_close(
        views["visited"].csr.to_dense(), dense.build_symmetric_adjacency(converted)
    )
    torch.testing.assert_close(
        views["unvisited"].csr.to_dense(), dense.build_symmetric_adjacency(unconverted)
    )


def test_score_needs_only_the_encoding():
    model, _ = dense.build_model(MEMBER(), create_small_graph())
    with torch.no_grad():
        encoding, users = model.encode(), torch.tensor([7, 2, 2])
        expected = model.score(encoding, torch.arange(12))[users]
        torch.testing.assert_close(MEMBER().score(encoding, users), expected)


def test_missing_auxiliary_behavior_raises():
    with pytest.raises(PygmbrError, match="member needs an auxiliary behavior"):
        MEMBER().build(GRAPHS["one behavior"])
