import pytest
import torch
import torch.nn.functional as F

from pygmbr.data.graph import build_graph
from pygmbr.data.task import Task
from pygmbr.models.sagittarius import Sagittarius
from tests import dense
from tests.helpers import create_events, create_small_graph, generate_rows


def compute_reference(model, graph, batch):
    batch, _ = batch
    by_behavior = [
        n * dense.get_interactions(graph, b) for n, b in enumerate(graph.behaviors, start=1)
    ]
    phi = sum(by_behavior) if model.repeated == "sum" else torch.stack(by_behavior).amax(0)
    r = (phi > 0).float()
    phi = phi if model.behavior_weights else r
    weight = {"raw": phi, "sqrt": phi.sqrt(), "relative": phi * r.sum() / phi.sum()}
    matrix = dense.build_adjacency(weight[model.message_weight]) * dense.build_symmetric_adjacency(
        r
    )
    act = {"tanh": torch.tanh, "relu": F.relu, "leaky_relu": torch.nn.LeakyReLU(0.2)}

    xs = [model.table]
    for layer in range(model.layers):
        w_1 = model.combine[0 if model.shared_layers else layer]
        xs.append(act[model.activation](torch.cat([xs[-1], matrix @ xs[-1]], 1) @ w_1))
    z = torch.cat(xs if model.layer_zero else xs[1:], 1) @ model.merge
    users, items = z.split(list(r.shape))
    s, t = users @ model.rank_form @ items.T, users @ model.click_form @ items.T

    u, i, j = batch.user[:, None], batch.positive[:, None], batch.negatives
    reduce = getattr(torch, model.reduction)
    losses = {
        "bpr": reduce(-phi[u, i] * F.logsigmoid(s[u, i] - s[u, j])),
        "click": reduce(-phi[u, i] * F.logsigmoid(t[u, i]) - F.logsigmoid(-t[u, j])),
    }
    if model.lambda3:
        entropies, events = [], graph.events
        for user in set(batch.user.tolist()):
            user_events = events.take(events.user == user)
            latest = dict(
                sorted(zip(user_events.item.tolist(), user_events.time.tolist(), strict=True))
            )
            *prefix, last = sorted(latest, key=latest.get)[-model.sequence_length :]
            if prefix:
                state = model.gru(items[prefix])[0][-1]
                entropies.append(-model.next_item(state).log_softmax(0)[last])
        losses["sequence"] = reduce(torch.stack(entropies))
    lambdas = {"bpr": model.lambda1, "click": model.lambda2, "sequence": model.lambda3}
    return s, {name: lambdas[name] * loss for name, loss in losses.items() if lambdas[name]}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lambda1": 0.7, "lambda2": 1.2, "lambda3": 0.9, "reduction": "sum", "sequence_length": 3},
        {"lambda1": 0},
        {"lambda2": 0},
        {"lambda3": 0},
        {"behavior_weights": False},
        {"message_weight": "raw", "activation": "leaky_relu", "init": "xavier"},
        {"message_weight": "sqrt", "repeated": "sum", "activation": "relu"},
        {"shared_layers": False, "layer_zero": True, "layers": 3},
    ],
    ids=str,
)
def test_matches_dense_reference(options):
    graph = create_small_graph(times=10**9)
    model, batch = dense.build_model(Sagittarius(dim=8, **options), graph)
    dense.assert_matches_reference(model, batch, *compute_reference(model, graph, batch))


def test_has_no_sequence_loss_without_timestamps():
    events = create_events([row[:3] for row in generate_rows()])
    graph = build_graph(events, Task(("buy",), ("buy",), {}, "leave_one_out"))
    model, batch = dense.build_model(Sagittarius(dim=8), graph)
    assert set(model.loss(batch)) == {"bpr", "click"}
