"""PKEF (Meng et al., CIKM 2023)."""

from dataclasses import field
from functools import partial

import torch
from torch import Tensor
from torch.nn.init import xavier_uniform_

from pygmbr.data.graph import BehaviorGraph
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Encoding, Losses, Model
from pygmbr.models.search_space import LogUniform
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import SumConv
from pygmbr.nn.losses import bpr, compute_mean_or_zero, compute_sampled_scores
from pygmbr.nn.stages import expand_per_stage
from pygmbr.nn.tables import gather, needed, node_table
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat
from pygmbr.sampling.users import UserBatch, UserSampler

# The constants of the authors' code.
_FUSION_WEIGHT, _EXPERT_SCALE, _SCORE_SCALE, _LOSS_SCALE = 0.3, 0.01, 300, 3


class PKEF(Model):
    """A cascade over the behaviors, corrected by a parallel encoder of each, with gated experts.

        F_bl   = F_b,l-1 + T_b F_b,l-1                      F_b0 = E
        X_bl   = X_b,l-1 + Y + 0.3 proj(F_bl; Y)            Y = T_b X_b,l-1
        X_b0   = X_b-1,L + X_b-1,0                          X_10 = E; F_b and X_b sum their layers
        s_k    = 300 Σ_m gate_m(u, i) <e_m[u], e_m[i]>      e_1 = X_k, then each 0.01 proj(X_b; X_k)

    Task `k` has BPR terms on `s_k`, on `F_k`, and on the residual of each `X_b` after its
    projection. The last term ranks the pairs of `R_k` outside `R_b`.

    Args:
        layers, task_weights: see `expand_per_stage`.
        init_gain: scales the initial `E`; 1 in the authors' code.
        positives: the maximum number of triples per user in each loss term.
        l2: the weight of the squared norms of `E` and the gate's matrix.
    """

    name = "pkef"
    trainer_defaults = {
        "lr": 1e-3,
        "schedule": "linear",
        "steps_per_epoch": 8,
        "max_epochs": 48,
        "patience": 24,
        "validate_every": 8,
    }
    search_space = {
        "trainer.lr": LogUniform(2e-4, 1e-2),
        "model.l2": LogUniform(1e-5, 0.1),
        "model.layers": [[1, 1, 1], [2, 1, 1], [4, 1, 1]],
        "model.task_weights": [[0.0, 0.67, 0.33], [0.0, 0.33, 0.67], 1.0],
        "model.init_gain": LogUniform(3e-2, 1.0),
    }

    dim: Count = 64
    layers: Count | list[Count] = field(default_factory=lambda: [1, 1, 1])
    task_weights: NonNegativeFloat | list[NonNegativeFloat] = field(
        default_factory=lambda: [0.0, 0.67, 0.33]
    )
    init_gain: NonNegativeFloat = 0.1
    positives: Count = 40
    l2: NonNegativeFloat = 3e-3

    def build(self, graph: BehaviorGraph) -> None:
        self.num_users = graph.num_users
        self.depths = expand_per_stage("layers", self.layers, graph)
        self.weights = expand_per_stage("task_weights", self.task_weights, graph)
        if not self.weights[-1]:
            raise PygmbrError(
                "The last of model.task_weights must be above 0, because the target task computes "
                f"the scores. Found {self.task_weights}."
            )
        stages = range(len(self.depths))
        # `(k, k)` is task `k` itself, and `(k, b)` its pairs outside behavior `b`.
        self.tasks = [(k, b) for k in stages if self.weights[k] for b in stages]
        self.table = node_table(graph, self.dim, partial(xavier_uniform_, gain=self.init_gain))
        self.gate = torch.nn.Linear(2 * self.dim, len(stages))
        xavier_uniform_(self.gate.weight)
        torch.nn.init.zeros_(self.gate.bias)
        self.matrices = [adjacency(pairs, norm="row") for pairs in graph.stages()]
        self.conv = SumConv()

    def sampler(self, graph: BehaviorGraph) -> UserSampler:
        stages = graph.stages()
        pair_sets = [stages[k] if b == k else stages[k] - stages[b] for k, b in self.tasks]
        return UserSampler(pair_sets, max_triples=self.positives)

    def loss(self, batch: UserBatch) -> Losses:
        triples = [part.nodes(self.num_users) for part in batch.triples]
        rows, row_index = needed(
            len(self.table), *(nodes for triple in triples for nodes in triple)
        )
        outputs = self._run_encoders()
        cascade, parallel = ([select_rows(x, rows) for x in part] for part in outputs)
        terms = dict.fromkeys(("cascade", "parallel", "unique"), self.table.new_zeros(()))
        for (k, b), nodes in zip(self.tasks, triples, strict=True):
            triple = [row_index[part] for part in nodes]
            if b == k:
                scores = {
                    "cascade": self._compute_gated_scores(cascade, k, *triple),
                    "parallel": compute_sampled_scores(parallel[k], *triple),
                }
            else:
                coefficient = _compute_projection_scale(cascade[b], cascade[k])
                residual = cascade[b].addcmul(coefficient, cascade[k], value=-1)
                scores = {"unique": compute_sampled_scores(residual, *triple)}
            scale = _SCORE_SCALE if b == k else _SCORE_SCALE * _EXPERT_SCALE**2
            for name, (positive, negative) in scores.items():
                term = compute_mean_or_zero(bpr(scale * positive, scale * negative))
                terms[name] = terms[name] + _LOSS_SCALE * self.weights[k] * term
        return terms | {
            "l2": self.l2 * (self.table.square().sum() + self.gate.weight.square().sum())
        }

    def encode(self) -> Encoding:
        cascade, _ = self._run_encoders()
        user_logits, item_logits, scales = self._compute_experts(cascade, len(cascade) - 1)
        users, items = slice(self.num_users), slice(self.num_users, None)
        return {
            "user": _SCORE_SCALE * cascade[-1][users],
            "item": cascade[-1][items],
            "user_gate": user_logits[users],
            "item_gate": item_logits[items].T.contiguous(),
            "user_experts": scales[users],
            "item_experts": scales[items].T.contiguous(),
        }

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        # The softmax could be factored into user and item terms, but deep cascades have logits in
        # the hundreds, whose factors underflow.
        gate = (encoding["user_gate"][users].unsqueeze(2) + encoding["item_gate"]).softmax(1)
        mixture = encoding["user_experts"][users].unsqueeze(1) @ gate.mul_(encoding["item_experts"])
        return mixture.squeeze(1).mul_(super().score(encoding, users))

    def _run_encoders(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the lists of `X_b` and of `F_b`."""
        cascade, parallel = [], []
        embedding: Tensor = self.table
        start = embedding
        for matrix, depth in zip(self.matrices, self.depths, strict=True):
            x = x_sum = start
            f = f_sum = embedding
            for _ in range(depth):
                y = self.conv(x, matrix)
                f = f + (y if f is x else self.conv(f, matrix))
                x = x.addcmul(1 + _FUSION_WEIGHT * _compute_projection_scale(f, y), y)
                x_sum, f_sum = x_sum + x, f_sum + f
            cascade.append(x_sum)
            parallel.append(f_sum)
            start = start + x
        return cascade, parallel

    def _compute_experts(self, cascade: list[Tensor], task: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each node's gate logits as a user and as an item, and `e_m` divided by `X_k`."""
        x = cascade[task]
        user_logits, item_logits = (x @ half.T for half in self.gate.weight.chunk(2, 1))
        shared = [
            _EXPERT_SCALE * _compute_projection_scale(other, x)
            for b, other in enumerate(cascade)
            if b != task
        ]
        return (
            user_logits + self.gate.bias,
            item_logits,
            torch.cat([x.new_ones(len(x), 1), *shared], 1),
        )

    def _compute_gated_scores(
        self, cascade: list[Tensor], task: int, user: Tensor, positive: Tensor, negatives: Tensor
    ) -> tuple[Tensor, ...]:
        user_logits, item_logits, scales = self._compute_experts(cascade, task)
        nodes = user.unsqueeze(1), torch.cat([positive.unsqueeze(1), negatives], 1)
        gate = (gather(user_logits, nodes[0])[0] + gather(item_logits, nodes[1])[0]).softmax(2)
        user_scales, item_scales = gather(scales, *nodes)
        products = torch.cat(compute_sampled_scores(cascade[task], user, positive, negatives), 1)
        return (products * (gate * user_scales * item_scales).sum(2)).chunk(2, 1)


def _compute_projection_scale(x: Tensor, y: Tensor) -> Tensor:
    """Return the column `c` for which `c y` is the row-wise projection of `x` onto `y`."""
    return (x * y).sum(1, keepdim=True) / ((y * y).sum(1, keepdim=True) + 1e-12)
