"""MB-CGCN (Cheng et al., WWW 2023)."""

from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Encoding, Losses, Model, Phase, split_nodes
from pygmbr.models.search_space import LogUniform
from pygmbr.models.triples import compute_row_penalty, rank_triples
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import MeanProp
from pygmbr.nn.linear import linear
from pygmbr.nn.stages import expand_per_stage
from pygmbr.nn.tables import node_table
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat, NonNegativeInt
from pygmbr.sampling.edges import EdgeSampler, Triples
from pygmbr.sampling.users import UserBatch, UserSampler

_INIT_STD = 0.01


class MBCGCN(Model):
    """A chain of LightGCN blocks, one per behavior, joined by linear maps.

        X_b     = mean of the layers of S_b on I_b          I_1 = E
        I_{b+1} = X_b U_b for users, X_b V_b for items
        s(u, i) = <Z[u], Z[i]>                              Z = Σ_b X_b; BPR on the target

    Args:
        layers: see `expand_per_stage`.
        l2: the weight of the penalty on the batch's rows of `E`, and on the maps.
        map_start: the maps are initialized near this multiple of the identity; the authors' near 0.
        map_rate: the maps' learning rate, relative to the embeddings'.
        pretrain_epochs: the epochs of LightGCN on the first behavior, which initialize `E`.
    """

    name = "mbcgcn"
    trainer_defaults = {
        "lr": 3e-2,
        "schedule": "linear",
        "steps_per_epoch": 8,
        "max_epochs": 30,
        "patience": 20,
        "validate_every": 5,
    }
    search_space = {
        "trainer.lr": LogUniform(1e-3, 0.1),
        "model.l2": LogUniform(1e-6, 1e-2),
        "model.layers": [[2, 4, 3], [1, 5, 3], 1, 2, 3],
        "model.map_start": LogUniform(0.1, 4.0),
        "model.map_rate": LogUniform(1e-3, 1.0),
    }

    dim: Count = 64
    layers: NonNegativeInt | list[NonNegativeInt] = field(default_factory=lambda: [2, 4, 3])
    l2: NonNegativeFloat = 1e-5
    map_start: NonNegativeFloat = 2.0
    map_rate: NonNegativeFloat = 1e-2
    pretrain_epochs: NonNegativeInt = 80
    pretrain_layers: NonNegativeInt = 3
    pretrain_lr: NonNegativeFloat = 0.1

    def build(self, graph: BehaviorGraph) -> None:
        self.sizes = [graph.num_users, graph.num_items]
        self.table = node_table(graph, self.dim, partial(torch.nn.init.normal_, std=_INIT_STD))
        self.matrices = [adjacency(pairs) for pairs in graph.stages()]
        self.blocks = torch.nn.ModuleList(
            map(MeanProp, expand_per_stage("layers", self.layers, graph))
        )
        self.pretraining_block = MeanProp(self.pretrain_layers)
        # Each holds `U_b` and `V_b`.
        self.maps = torch.nn.ParameterList(
            self.map_start * torch.eye(self.dim) + _INIT_STD * torch.randn(2, self.dim, self.dim)
            for _ in graph.auxiliary
        )

    def pretraining(self, graph: BehaviorGraph) -> list[Phase]:
        if not (self.pretrain_epochs and graph.auxiliary):
            return []
        sampler, loss = EdgeSampler(graph.stages()[0]), self._compute_pretraining_loss
        return [Phase("pretrain", self.pretrain_epochs, sampler, loss, self.pretrain_lr)]

    def sampler(self, graph: BehaviorGraph) -> UserSampler:
        return UserSampler([graph.target_pairs()])

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        maps = {"params": list(self.maps), "lr": lr * self.map_rate}
        return [{"params": [self.table], "lr": lr}, maps]

    def loss(self, batch: UserBatch) -> Losses:
        terms = self._compute_ranking_loss(self._compute_embeddings, batch.triples[0])
        map_penalty = sum(pair.square().sum() for pair in self.maps) / (2 * batch.size)
        return terms | {"l2": terms["l2"] + self.l2 * map_penalty}

    def encode(self) -> Encoding:
        return split_nodes(self._compute_embeddings(), self.sizes[0])

    def _compute_pretraining_loss(self, batch: Triples) -> Losses:
        encoder = partial(self.pretraining_block, self.table, self.matrices[0])
        return self._compute_ranking_loss(encoder, batch)

    def _compute_ranking_loss(self, encoder: Callable[[Tensor], Tensor], batch: Triples) -> Losses:
        ranking = rank_triples(batch.nodes(self.sizes[0]), len(self.table), encoder)
        penalty = compute_row_penalty(select_rows(self.table, ranking.rows), ranking.frequency)
        return {"bpr": ranking.bpr, "l2": self.l2 * penalty}

    def _compute_embeddings(self, rows: Tensor | None = None) -> Tensor:
        """Return `Z`, restricted to `rows` if given."""
        x: Tensor = self.table
        outputs = []
        for block, matrix, (user_map, item_map) in zip(
            self.blocks, self.matrices, self.maps, strict=False
        ):
            x = block(x, matrix)
            outputs.append(select_rows(x, rows))
            users, items = x.split(self.sizes)
            x = torch.cat([linear(users, user_map), linear(items, item_map)])
        return sum(outputs, self.blocks[-1](x, self.matrices[-1], rows))
