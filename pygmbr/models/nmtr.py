"""NMTR (Gao et al., ICDE 2019)."""

from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Encoding, Losses, Model, split_nodes
from pygmbr.models.search_space import LogUniform
from pygmbr.nn.losses import compute_l2_penalty
from pygmbr.nn.parameters import create_weight
from pygmbr.nn.stages import expand_per_stage
from pygmbr.nn.tables import gather, node_table
from pygmbr.ops.dense import compute_inner_products
from pygmbr.options import Count, NonNegativeFloat
from pygmbr.sampling.behaviors import LabeledPairs
from pygmbr.sampling.stages import StageSampler


class NMTR(Model):
    """Neural multi-task recommendation: each behavior's probability feeds the next one's logit.

        y_b(u,i) = σ(y_{b-1}(u,i) + f_b(u,i) + β_b[i])        y_0 = 0
        L        = Σ_b λ_b BCE(y_b) + γ RegRows(E)

    The score is the logit of `y_K`, since the probability saturates into ties.

    Args:
        unit: `f_b` is `<h_b, P[u] ⊙ Q[i]>` for `gmf`, `<g_b, ReLU([P[u] | Q[i]] W_b + c_b)>` for
            `mlp`, and their sum for `neumf`. The last two score in `hidden` passes.
        task_weights: the `λ_b`, normalized to sum to 1; see `expand_per_stage`.
        l2: `γ`.
    """

    name = "nmtr"
    trainer_defaults = {
        "lr": 1e-2,
        "schedule": "linear",
        "steps_per_epoch": 32,
        "max_epochs": 24,
        "patience": 9,
        "validate_every": 3,
    }
    search_space = {
        "trainer.lr": LogUniform(1e-3, 0.1),
        "model.l2": LogUniform(1e-7, 1e-2),
        "model.task_weights": [1.0, [1.0, 1.0, 4.0], [4.0, 1.0, 1.0]],
        "model.negatives": [1, 4, 8],
    }

    dim: Count = 64
    unit: Literal["gmf", "mlp", "neumf"] = "gmf"
    hidden: Count = 16
    task_weights: NonNegativeFloat | list[NonNegativeFloat] = 1.0
    negatives: Count = 4
    l2: NonNegativeFloat = 1e-5

    def build(self, graph: BehaviorGraph) -> None:
        weights = expand_per_stage("task_weights", self.task_weights, graph)
        stage_count = len(weights)
        if not any(weights):
            raise PygmbrError(f"model.task_weights needs a value above 0, not {self.task_weights}.")
        self.lambdas = torch.tensor(weights, device=graph.device) / sum(weights)
        self.num_users = graph.num_users
        self.table = node_table(graph, self.dim, partial(torch.nn.init.normal_, std=0.01))
        self.item_bias = torch.nn.Parameter(torch.zeros(graph.num_items, stage_count))
        if self.unit != "mlp":
            self.product_weight = create_weight(stage_count, 1, self.dim)
        if self.unit != "gmf":
            self.hidden_weight = create_weight(stage_count, 2 * self.dim, self.hidden)
            self.hidden_bias = torch.nn.Parameter(torch.zeros(stage_count, self.hidden))
            self.out_weight = create_weight(stage_count, 1, self.hidden)

    def sampler(self, graph: BehaviorGraph) -> StageSampler:
        return StageSampler(graph.stages(), self.negatives)

    def loss(self, batch: LabeledPairs) -> Losses:
        users, items = gather(self.table, batch.user, batch.items + self.num_users)
        # (pairs, 1 + negatives, stages): `f_b + β_b` under every behavior.
        (units,) = gather(self.item_bias, batch.items)
        if self.unit != "mlp":
            units = units + (users.unsqueeze(1) * items) @ self.product_weight.squeeze(1).T
        if self.unit != "gmf":
            user_term, item_term = self._compute_hidden_terms(users, items)
            hidden = (user_term.unsqueeze(1) + item_term).relu()
            units = units + (hidden * self.out_weight.squeeze(1)).sum(-1)

        logits, *later_units = units.unbind(2)
        for stage, unit in enumerate(later_units, start=1):
            is_active = (batch.behavior >= stage).unsqueeze(1)
            logits = torch.where(is_active, logits.sigmoid() + unit, logits)
        labels = torch.zeros_like(logits)
        labels[:, 0] = 1
        entropy = F.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(1)
        weight = self.lambdas / F.one_hot(batch.behavior, len(self.lambdas)).sum(0).clamp(min=1)
        return {
            "bce": entropy @ weight[batch.behavior],
            "l2": self.l2 * compute_l2_penalty(users, items),
        }

    def encode(self) -> Encoding:
        encoding = split_nodes(self.table, self.num_users)
        if self.unit != "mlp":
            encoding["product_weight"] = self.product_weight
        if self.unit != "gmf":
            user_term, item_term = self._compute_hidden_terms(encoding["user"], encoding["item"])
            encoding["user_hidden"] = user_term
            encoding["item_hidden"] = item_term.permute(1, 2, 0).contiguous()
            encoding["out_weight"] = self.out_weight.squeeze(1)
        return encoding | {"item_bias": self.item_bias.T.contiguous()}

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        logits = self._compute_unit_scores(encoding, users, 0)
        for stage in range(1, len(encoding["item_bias"])):
            logits = logits.sigmoid_().add_(self._compute_unit_scores(encoding, users, stage))
        return logits

    def _compute_hidden_terms(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the user and item terms of the hidden preactivation, `(..., stages, hidden)`."""
        user_weight, item_weight = self.hidden_weight.chunk(2, 1)
        user_term = torch.einsum("...d,bdh->...bh", users, user_weight) + self.hidden_bias
        return user_term, torch.einsum("...d,bdh->...bh", items, item_weight)

    def _compute_unit_scores(self, encoding: Encoding, users: Tensor, stage: int) -> Tensor:
        """Return `f_b + β_b` for a batch of users."""
        bias = encoding["item_bias"][stage]
        if self.unit == "mlp":
            scores = bias.repeat(len(users), 1)
        else:
            weighted = encoding["user"][users] * encoding["product_weight"][stage]
            scores = compute_inner_products(weighted, encoding["item"]).add_(bias)
        if self.unit != "gmf":
            # One hidden unit at a time, to avoid a users × items × hidden tensor.
            terms = encoding["user_hidden"][users, stage].T, encoding["item_hidden"][stage]
            for user_term, item_term, weight in zip(
                *terms, encoding["out_weight"][stage], strict=True
            ):
                scores.addcmul_((user_term.unsqueeze(1) + item_term).relu_(), weight)
        return scores
