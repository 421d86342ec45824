import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pygmbr
from pygmbr.data.graph import build_graph
from pygmbr.data.task import Task
from pygmbr.errors import PygmbrError
from pygmbr.models.bcipm import BCIPM
from pygmbr.nn import bipn
from tests import dense
from tests.helpers import create_events, create_small_graph


def compute_dense_reference(model, graph, batch):
    is_paper_form = model.form == "paper"
    stages = [dense.get_interactions(graph, name) for name in graph.behaviors]
    target, shape = stages[-1], list(stages[-1].shape)

    def prop(r, x):
        if is_paper_form:
            s = dense.build_symmetric_adjacency(r)
            return x + s @ x / 2 + s @ s @ x / 3
        return dense.propagate_normalized(r, x, [2, 1.5])

    if model.pretrain == "none":
        g = model.table
    elif model.auxiliary == "none":
        g = prop(target, model.table)
    elif model.pretrain == "separate":
        g = sum(prop(r, model.table) for r in stages)
    else:
        g = prop(dense.get_interactions(graph, *graph.behaviors), model.table)
    g_user, g_item = g.split(shape)
    h_user, h_item = (g + prop(target, g)).split(shape)

    def preferences(stage):
        net = model.network
        (w_1, w_3, w_2), (c_1, c_3, c_2) = net.weight, net.bias
        u, i = g_user[:, None].expand(*shape, -1), g_item[None].expand(*shape, -1)
        b = net.behavior[stage].expand(*shape, -1)
        h_1 = torch.sigmoid(torch.cat([u, i, b], 2) @ w_1 + c_1) if model.pre_filter else 1
        h_2 = torch.sigmoid(torch.cat([u, i, b], 2) @ w_3 + c_3) if model.post_filter else 1
        return h_2 * torch.tanh(torch.cat([h_1 * u, i, b], 2) @ w_2 + c_2)

    reduce = torch.sum if is_paper_form else torch.mean
    u, i, j = batch.user, batch.positive, batch.negative
    lam = 1 / target.sum(1, keepdim=True).clamp(min=1)
    if model.fixed_lambda is not None or not (model.bipn and model.enhance):
        lam = torch.full_like(lam, model.fixed_lambda or float(model.enhance))
    scores = lam * (h_user @ h_item.T)
    losses, left_out = {}, 0
    if model.bipn:
        p = torch.stack([preferences(b) for b in range(3 if model.auxiliary == "both" else 1)])
        scores = scores + (1 - lam) * ((target[:, :, None] * p[-1]).sum(1) @ g_item.T)
        if model.leave_out_positive:
            left_out = (1 - lam[u, 0]) * (p[-1, u, i] * (g_item[i] - g_item[j])).sum(1)
        pairs = batch.pairs
        logits = (p * g_item).sum(3)[pairs.behavior[:, None], pairs.user[:, None], pairs.items]
        likelihood = torch.cat([F.logsigmoid(logits[:, :1]), F.logsigmoid(-logits[:, 1:])], 1)
        losses["bce"] = model.beta * reduce(-likelihood)
    losses["bpr"] = (1 - model.beta) * reduce(-F.logsigmoid(scores[u, i] - scores[u, j] - left_out))
    users, items = model.table.split(shape)
    penalty = users.norm() / shape[0] + items.norm() / shape[1]
    if is_paper_form:
        penalty = sum((p**2).sum() for p in (model.table, model.network.weight, model.network.bias))
    return scores, losses | {"l2": model.gamma * penalty}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"leave_out_positive": False, "triple_run": 1},
        {"form": "paper"},
        {"pretrain": "none"},
        {"pretrain": "separate"},
        {"enhance": False},
        {"bipn": False},
        {"pre_filter": False},
        {"post_filter": False},
        {"pre_filter": False, "post_filter": False},
        {"auxiliary": "pretraining"},
        {"auxiliary": "none"},
        {"fixed_lambda": 0.3},
    ],
    ids=str,
)
@pytest.mark.parametrize("sizes", [{}, {"users": 120, "items": 90, "count": 1500}], ids=str)
def test_matches_dense_reference(options, sizes, monkeypatch):
    """On the larger graph a batch needs few rows, which takes the row-restricted path."""
    monkeypatch.setattr(bipn, "_CHUNK_SIZE", 50)
    graph = create_small_graph(**sizes)
    model, batch = dense.build_model(BCIPM(dim=8, gamma=0.1, **options), graph)
    dense.assert_matches_reference(model, batch, *compute_dense_reference(model, graph, batch))


def test_disabling_both_scores_raises():
    with pytest.raises(PygmbrError, match="cannot both be false"):
        BCIPM(bipn=False, enhance=False).build(create_small_graph())


def generate_long_histories(users=150, items=500, history_length=120):
    """Sample each user's likes without replacement from a low-rank preference model."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(users, 8)) @ rng.normal(size=(8, items)) / 2 + rng.normal(size=items)
    liked = np.argsort(-(logits + rng.gumbel(size=logits.shape)))[:, :history_length]
    rows = [(user, item, "like") for user in range(users) for item in liked[user]]
    return pygmbr.split_events(create_events(rows, ("like",)), rule="ratio")


def test_default_recipe_learns_long_histories():
    split = generate_long_histories()

    def compute_ndcg(model):
        fitted = pygmbr.fit(model, split, max_epochs=2, steps_per_epoch=40, device="cpu")
        return fitted.trained.validation["ndcg@10"]

    xavier_model = BCIPM(beta=0.4, network_lr_scale=6, init_scale=1, init_identity=0)
    default, popularity, xavier = map(compute_ndcg, ["bcipm", "popularity", xavier_model])
    assert default > 1.1 * popularity
    assert xavier < popularity


@pytest.mark.parametrize(("history_length", "expected"), [(4, 1.0), (100, 0.2)])
def test_network_learning_rate_follows_history_length(history_length, expected):
    rows = [(user, item, "buy") for user in range(3) for item in range(history_length)]
    graph = build_graph(create_events(rows, ("buy",)), Task(("buy",), ("buy",), {}, "given"))
    for model, scale in (BCIPM(), expected), (BCIPM(network_lr_scale=3), 3):
        model.build(graph)
        assert [group["lr"] for group in model.get_parameter_groups(1.0)] == [1, scale]


@pytest.mark.parametrize("run_length", [1, 2])
def test_uniform_users_get_equally_many_triples(run_length):
    rows = [(user, item, "buy") for user, count in enumerate([1, 3, 16]) for item in range(count)]
    rows += [(3, item, "view") for item in range(20, 24)]
    graph = build_graph(create_events(rows), Task(("buy",), ("buy",), {}, "given"))
    model = BCIPM(uniform_users=True, triple_run=run_length)
    model.build(graph)
    batches = model.sampler(graph).iter_epoch(5, torch.Generator().manual_seed(0))
    counts = torch.cat([batch.user for batch in batches]).bincount(minlength=4)
    assert counts[graph.events.users.lookup_indices("0123")].tolist() == [8, 8, 8, 0]
