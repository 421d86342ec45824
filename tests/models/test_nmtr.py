import pytest
import torch

from pygmbr.errors import PygmbrError
from pygmbr.models.nmtr import NMTR
from tests import dense
from tests.graphs import GRAPHS, parametrize_graphs


@parametrize_graphs()
@pytest.mark.parametrize(("unit", "is_uniform"), [("gmf", True), ("mlp", True), ("neumf", False)])
def test_matches_dense_reference(graph, unit, is_uniform):
    count = len(dense.get_stages(graph))
    weights = [1.0 if is_uniform else b + 1.0 for b in range(count)]
    model = NMTR(dim=8, unit=unit, hidden=5, task_weights=1.0 if is_uniform else weights, l2=0.1)
    model, batch = dense.build_model(model, graph)
    p, q = dense.split_embeddings(graph, model.table)
    pair_p, pair_q = torch.broadcast_tensors(p[:, None], q[None])

    y = entropy = 0
    for b in range(count):
        logit = y + model.item_bias[:, b]
        if unit != "mlp":
            logit = logit + (pair_p * pair_q) @ model.product_weight[b, 0]
        if unit != "gmf":
            hidden = torch.cat([pair_p, pair_q], 2) @ model.hidden_weight[b]
            logit = logit + (hidden + model.hidden_bias[b]).relu() @ model.out_weight[b, 0]
        y = logit.sigmoid()
        in_stage = batch.behavior == b
        if in_stage.any():
            probabilities = y[batch.user[in_stage, None], batch.items[in_stage]]
            likelihood = torch.cat([probabilities[:, :1], 1 - probabilities[:, 1:]], 1)
            entropy = entropy - weights[b] / sum(weights) * likelihood.log().mean()
    penalty = ((p[batch.user] ** 2).sum() + (q[batch.items] ** 2).sum()) / (2 * len(batch.user))
    dense.assert_matches_reference(model, batch, logit, {"bce": entropy, "l2": 0.1 * penalty})


@parametrize_graphs()
def test_epoch_has_target_pairs_and_equally_many_per_auxiliary_behavior(graph):
    stages = dense.get_stages(graph)
    (batch,) = NMTR(negatives=3).sampler(graph).iter_epoch(1000, torch.Generator())
    labels = torch.stack(stages)[batch.behavior[:, None], batch.user[:, None], batch.items]
    assert (labels == torch.tensor([1, 0, 0, 0])).all()
    assert batch.behavior.bincount().tolist() == [stages[-1].sum() * r.any() for r in stages]
    pairs = torch.stack([batch.user, batch.items[:, 0]], 1)
    assert torch.equal(pairs[batch.behavior == len(stages) - 1], stages[-1].nonzero())


@pytest.mark.parametrize("weights", [[1, 1], [0, 0, 0]])
def test_invalid_task_weights_raise(weights):
    with pytest.raises(PygmbrError, match="task_weights"):
        NMTR(task_weights=weights).build(GRAPHS["three behaviors"])
