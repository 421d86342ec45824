"""Sagittarius (Zhuo et al., APWeb-WAIM 2021), reconstructed from the paper's prose."""

from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Encoding, Losses, Model
from pygmbr.models.search_space import LogUniform
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import SumConv
from pygmbr.nn.linear import linear
from pygmbr.nn.losses import bpr
from pygmbr.nn.parameters import WeightInit, create_block_identity_weight
from pygmbr.nn.tables import needed, node_table
from pygmbr.ops.dense import tanh
from pygmbr.ops.gru import compute_final_states
from pygmbr.ops.lookup import select_rows
from pygmbr.ops.sparse import CSRIndex
from pygmbr.options import Count, NonNegativeFloat
from pygmbr.sampling.edges import EdgeSampler, Triples
from pygmbr.sampling.sequences import SequenceBatch, SequenceSampler, get_latest_items

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": tanh,
    "relu": F.relu,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
}


class Sagittarius(Model):
    """A behavior-aware graph convolution with three losses. `w` is a pair's strength `φ`.

        X_l    = act([X_{l-1} | (w ⊙ S) X_{l-1}] W_1)
        Z      = [X_1 | ... | X_L] W_2
        s(u,i) = Z[u] Q_1 Z[i]ᵀ                  t(u,i) = Z[u] Q_2 Z[i]ᵀ
        L_1    = w · bpr(s(u,i) - s(u,j))
        L_2    = -w ln σ(t(u,i)) - ln(1 - σ(t(u,j)))
        L_3    = -ln softmax(GRU(Z[i_1], ..., Z[i_{T-1}]) W_s)[i_T]
        L      = λ_1 L_1 + λ_2 L_2 + λ_3 L_3

    A `λ` of 0 removes its loss, and without times there is no `L_3`. `docs/models.md` lists the
    options for what the paper's prose does not specify.
    """

    name = "sagittarius"
    uses_strengths = True
    trainer_defaults = {
        "lr": 1e-2,
        "steps_per_epoch": 16,
        "max_epochs": 40,
        "patience": 10,
        "validate_every": 2,
    }
    search_space = {
        "trainer.lr": LogUniform(1e-3, 5e-2),
        "model.matrix_lr_scale": LogUniform(1e-3, 1.0),
        "model.lambda2": LogUniform(1e-2, 1.3),
        "model.lambda3": LogUniform(1e-3, 1.3),
        "model.message_weight": ["relative", "raw", "sqrt"],
        "model.activation": ["tanh", "relu", "leaky_relu"],
        "model.shared_layers": [True, False],
        "model.layer_zero": [False, True],
        "model.repeated": ["amax", "sum"],
        "model.reduction": ["mean", "sum"],
        "model.sequence_length": [10, 50],
        "model.init": ["identity", "xavier"],
    }

    dim: Count = 64
    layers: Count = 2
    negatives: Count = 10
    lambda1: NonNegativeFloat = 1.0
    lambda2: NonNegativeFloat = 1.0
    lambda3: NonNegativeFloat = 1.0
    behavior_weights: bool = True
    message_weight: Literal["relative", "raw", "sqrt"] = "relative"
    repeated: Literal["amax", "sum"] = "amax"
    activation: Literal["tanh", "relu", "leaky_relu"] = "tanh"
    shared_layers: bool = True
    layer_zero: bool = False
    reduction: Literal["mean", "sum"] = "mean"
    sequence_length: Count = 50
    sequences_per_step: Count = 256
    init: WeightInit = "identity"
    matrix_lr_scale: NonNegativeFloat = 0.01

    def build(self, graph: BehaviorGraph) -> None:
        self.backend = graph.get_interactions([]).backend
        pairs, dim = graph.all_pairs(), self.dim
        self.num_users = graph.num_users
        self.strength = graph.reduce_edge_attribute(pairs, "edge_weight", self.repeated)
        if not self.behavior_weights:
            self.strength = torch.ones_like(self.strength)
        weights = {
            "relative": self.strength / self.strength.mean(),
            "raw": self.strength,
            "sqrt": self.strength.sqrt(),
        }
        self.matrix = adjacency(pairs, weight=weights[self.message_weight])
        self.conv = SumConv()
        self.table = node_table(graph, dim)

        block_count = self.layers + self.layer_zero
        self.combine = torch.nn.ParameterList(
            create_block_identity_weight(2 * dim, dim, init=self.init, scale=0.5)
            for _ in range(1 if self.shared_layers else self.layers)
        )
        self.merge = create_block_identity_weight(
            block_count * dim, dim, init=self.init, scale=1 / block_count
        )
        self.rank_form, self.click_form = (
            create_block_identity_weight(dim, dim, init=self.init) for _ in range(2)
        )
        self.rank_form.requires_grad_(self.lambda1 > 0)
        self.click_form.requires_grad_(self.lambda2 > 0)

        self.has_sequence_loss = self.lambda3 > 0 and graph.events.time is not None
        if self.has_sequence_loss:
            time = graph.reduce_edge_attribute(pairs, "edge_time")
            self.sequences = get_latest_items(pairs, time, max(self.sequence_length, 2))
            self.gru = torch.nn.GRU(dim, dim)
            self.next_item = torch.nn.Linear(dim, graph.num_items, bias=False)
        elif not (self.lambda1 or self.lambda2):
            raise PygmbrError(
                "All losses are disabled: model.lambda1 and model.lambda2 are 0, and the sequence "
                "loss needs timestamps and model.lambda3 above 0. Set one of the first two above 0."
            )

    def sampler(self, graph: BehaviorGraph) -> SequenceSampler:
        edges = EdgeSampler(graph.all_pairs(), self.negatives)
        latest = self.sequences if self.has_sequence_loss else None
        return SequenceSampler(edges, latest, self.sequences_per_step)

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        # Checkpoints index the optimizer state by this order, which is not that of `parameters()`.
        matrices = [*self.combine, self.merge, self.rank_form, self.click_form]
        others = [p for p in self.parameters() if all(p is not matrix for matrix in matrices)]
        return [{"params": others, "lr": lr}, {"params": matrices, "lr": lr * self.matrix_lr_scale}]

    def loss(self, batch: tuple[Triples, SequenceBatch | None]) -> Losses:
        (triples, sequences), (users, items) = batch, self._compute_embeddings()
        rows, row_index = needed(self.num_users, triples.user)
        users, row = select_rows(users, rows), row_index[triples.user]
        # One SDDMM computes all scores of the batch, which avoids a batch × dim gather.
        candidates = torch.cat([triples.positive.unsqueeze(1), triples.negatives], 1)
        shape = len(rows), len(items)
        entries = CSRIndex.from_sorted_coo(
            row.repeat_interleave(candidates.shape[1]), candidates.flatten(), shape, self.backend
        )
        strength, terms = self.strength[triples.pair].unsqueeze(1), {}
        reduce = torch.mean if self.reduction == "mean" else torch.sum

        if self.lambda1:
            s = entries.sddmm(linear(users, self.rank_form), items).view_as(candidates)
            terms["bpr"] = self.lambda1 * reduce(strength * bpr(s[:, :1], s[:, 1:]))
        if self.lambda2:
            t = entries.sddmm(linear(users, self.click_form), items).view_as(candidates)
            clicks = strength * F.softplus(-t[:, :1]) + F.softplus(t[:, 1:])
            terms["click"] = self.lambda2 * reduce(clicks)
        if self.has_sequence_loss:
            terms["sequence"] = self.lambda3 * self._compute_sequence_loss(items, sequences)
        return terms

    def encode(self) -> Encoding:
        users, items = self._compute_embeddings()
        return {"user": users @ self.rank_form, "item": items}

    def _compute_embeddings(self) -> tuple[Tensor, Tensor]:
        """Return the user and the item rows of `Z`."""
        x: Tensor = self.table
        layers = [x] if self.layer_zero else []
        for layer in range(self.layers):
            self_weight, neighbor_weight = self.combine[layer % len(self.combine)].chunk(2)
            x = _ACTIVATIONS[self.activation](
                linear(x, self_weight).add_(linear(self.conv(x, self.matrix), neighbor_weight))
            )
            layers.append(x)
        nodes = linear(torch.cat(layers, 1), self.merge)
        users, items = nodes.split([self.num_users, len(nodes) - self.num_users])
        return users, items

    def _compute_sequence_loss(self, items: Tensor, sequences: SequenceBatch | None) -> Tensor:
        if sequences is None:
            return items.new_zeros(())
        states = compute_final_states(
            self.gru, select_rows(items, sequences.items), sequences.batch_sizes
        )
        logits = self.next_item(states)
        return F.cross_entropy(logits, sequences.next_item, reduction=self.reduction)
