import pytest
import torch

from pygmbr.errors import PygmbrError
from pygmbr.models.cascadingrank import CascadingRank
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs
from tests.helpers import create_small_graph


def solve_fixed_point(graph, alpha, beta):
    users, previous = graph.num_users, None
    for r in dense.get_stages(graph):
        query = torch.cat([torch.eye(users), (r / r.sum(1, keepdim=True).clamp(min=1)).T])
        system = torch.eye(len(query)) - (1 - alpha - beta) * dense.build_symmetric_adjacency(r)
        restart = alpha * query + beta * (query if previous is None else previous)
        previous = torch.linalg.solve(system, restart)
    return previous[users:].T


def compute_scores(graph, users=None, **options):
    model = CascadingRank(**options)
    model.build(graph)
    return model.score(model.encode(), torch.arange(graph.num_users) if users is None else users)


@parametrize_graphs("sparse")
@pytest.mark.parametrize(("alpha", "beta"), [(0, 0.9), (0.7, 0.2), (0.1, 0.3), (0.4, 0.6)])
def test_error_is_within_tolerance_bound(graph, alpha, beta):
    exact = solve_fixed_point(graph, alpha, beta)
    for tolerance in 1e-1, 1e-2, 1e-3, 1e-6:
        error = compute_scores(graph, alpha=alpha, beta=beta, tolerance=tolerance) - exact
        assert error.norm(dim=1).max() <= 2 * (len(graph.auxiliary) + 1) * tolerance


def test_scores_are_independent_of_batch():
    graph = create_small_graph(users=150, items=40, count=900)
    users = torch.tensor([140, 3, 3, 77])
    assert torch.equal(
        compute_scores(graph, users, alpha=0.3), compute_scores(graph, alpha=0.3)[users]
    )


def test_variants_resolve_auto_options():
    graph = create_small_graph()
    assert len(CascadingRank().list_variants(graph)) == 3
    assert len(CascadingRank().list_variants(GRAPHS["one behavior"])) == 1
    assert CascadingRank(alpha=0.2).list_variants(graph) == [{"alpha": 0.2, "beta": 0.7}]
    assert CascadingRank(beta=1).list_variants(graph) == [{"alpha": 0, "beta": 1}]
    assert CascadingRank(alpha=0.1, beta=0.2).list_variants(graph) == [{"alpha": 0.1, "beta": 0.2}]


@pytest.mark.parametrize(
    ("alpha", "beta", "message"),
    [(0, 0, "above 0"), (0.6, 0.6, "at most 1"), (0, 1e-4, "200 iterations")],
)
def test_invalid_restart_weights_raise(alpha, beta, message):
    with pytest.raises(PygmbrError, match=message):
        compute_scores(create_small_graph(), alpha=alpha, beta=beta)


def test_column_blocks_give_same_scores(monkeypatch):
    graph = create_small_graph(users=60, items=50, count=900)
    expected = compute_scores(graph, alpha=0.3)
    monkeypatch.setattr("pygmbr.ops.sparse._BLOCK_WIDTH", 4)
    monkeypatch.setattr("pygmbr.ops.sparse._MIN_BLOCK_ROW_LENGTH", 0)
    torch.testing.assert_close(compute_scores(graph, alpha=0.3), expected)
