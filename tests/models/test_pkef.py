import pytest
import torch

from pygmbr.errors import PygmbrError
from pygmbr.models.pkef import PKEF
from tests import dense
from tests.graphs import parametrize_graphs
from tests.helpers import create_small_graph


def project_rows(x, y):
    return (x * y).sum(1, keepdim=True) * y / ((y**2).sum(1, keepdim=True) + 1e-12)


def check_dense_reference(graph, layers, weights):
    model, batch = dense.build_model(
        PKEF(dim=8, layers=layers, task_weights=weights, l2=0.01), graph
    )
    with torch.no_grad():
        # Scores are multiplied by 300, and would saturate the loss.
        model.table.mul_(0.02)
    stages, users = dense.get_stages(graph), graph.num_users
    xs, fs, start = [], [], model.table
    for r, depth in zip(stages, layers, strict=True):
        t, x, f = dense.build_mean_adjacency(r), [start], [model.table]
        for _ in range(depth):
            f.append(f[-1] + t @ f[-1])
            y = t @ x[-1]
            x.append(x[-1] + y + 0.3 * project_rows(f[-1], y))
        xs.append(sum(x))
        fs.append(sum(f))
        start = x[-1] + x[0]

    def compute_gated_scores(k):
        shared = [0.01 * project_rows(x, xs[k]) for b, x in enumerate(xs) if b != k]
        experts = torch.stack([dense.compute_scores(graph, e) for e in [xs[k], *shared]], 2)
        pair = torch.broadcast_tensors(xs[k][:users, None], xs[k][None, users:])
        gate = (torch.cat(pair, 2) @ model.gate.weight.T + model.gate.bias).softmax(2)
        return 300 * (gate * experts).sum(2)

    losses = dict.fromkeys(["cascade", "parallel", "unique"], torch.tensor(0.0))
    tasks = [(k, b) for k, weight in enumerate(weights) if weight for b in range(len(stages))]
    for (k, b), triples in zip(tasks, batch.triples, strict=True):
        if b == k:
            positives = stages[k]
            terms = {
                "cascade": compute_gated_scores(k),
                "parallel": 300 * dense.compute_scores(graph, fs[k]),
            }
        else:
            positives = stages[k] * (1 - stages[b])
            terms = {
                "unique": 300
                * dense.compute_scores(graph, 0.01 * (xs[b] - project_rows(xs[b], xs[k])))
            }
        assert positives[triples.user, triples.positive].all()
        assert not positives[triples.user, triples.negatives[:, 0]].any()
        for name, scores in terms.items() if positives.any() else ():
            losses[name] = (
                losses[name] + 3 * weights[k] * dense.compute_bpr_terms(scores, triples).mean()
            )
    losses["l2"] = 0.01 * ((model.table**2).sum() + (model.gate.weight**2).sum())
    dense.assert_matches_reference(model, batch, compute_gated_scores(len(stages) - 1), losses)


@parametrize_graphs("sparse")
def test_matches_dense_reference(graph):
    count = len(graph.auxiliary) + 1
    check_dense_reference(graph, [2, 1, 1, 2][:count], [0.2, 0.5, 0.1, 0.3][:count])


def test_zero_weight_task_samples_no_triples():
    check_dense_reference(create_small_graph(), [3, 1, 1], [0.0, 0.6, 0.4])


def test_gate_is_exact_with_large_opposing_logits():
    encoding = {
        "user": torch.ones(1, 1),
        "item": torch.ones(1, 1),
        "user_gate": torch.tensor([[100.0, 0]]),
        "item_gate": torch.tensor([[0], [200.0]]),
        "user_experts": torch.tensor([[1, 2.0]]),
        "item_experts": torch.tensor([[1], [3.0]]),
    }
    assert PKEF().score(encoding, torch.tensor([0])).item() == 6


def test_zero_target_weight_raises():
    with pytest.raises(PygmbrError, match="task_weights must be above 0"):
        PKEF(task_weights=[1, 1, 0]).build(create_small_graph())
