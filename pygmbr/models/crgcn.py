"""CRGCN (Yan et al., TOIS 2023)."""

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Encoding, Losses, Model, split_nodes
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import SumConv, add_normalized
from pygmbr.nn.losses import bpr, compute_embedding_penalty, triple_scores
from pygmbr.nn.stages import expand_per_stage
from pygmbr.nn.tables import gather, needed, node_table
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat
from pygmbr.sampling.users import UserBatch, UserSampler


class CRGCN(Model):
    """A cascade of residual blocks, one per behavior, each with its own ranking task.

        Z_b = Z_{b-1} + unit rows of S_b^L Z_{b-1}          Z_0 = E
        L   = Σ_b BPR(<Z_b[u], Z_b[i]>) + l2 (‖P‖ + ‖Q‖) / items

    Args:
        layers: `L`; see `expand_per_stage`.
        bias: add a learned vector after each product, as the authors' code does and the paper does
            not. All nodes that are isolated in a behavior then share one unit vector.
    """

    name = "crgcn"
    trainer_defaults = {
        "lr": 1e-2,
        "schedule": "linear",
        "steps_per_epoch": 4,
        "max_epochs": 60,
        "patience": 20,
        "validate_every": 5,
    }
    search_space = {
        "trainer.lr": LogUniform(1e-3, 5e-2),
        "model.l2": LogUniform(1e-4, 1.0),
        "model.layers": Uniform(1, 3),
    }

    dim: Count = 64
    layers: Count | list[Count] = 1
    bias: bool = False
    l2: NonNegativeFloat = 1e-3

    def build(self, graph: BehaviorGraph) -> None:
        self.num_users = graph.num_users
        self.depths = expand_per_stage("layers", self.layers, graph)
        self.table = node_table(graph, self.dim)
        self.matrices = [adjacency(pairs) for pairs in graph.stages()]
        self.conv = SumConv()
        if self.bias:
            self.biases = torch.nn.ParameterList(torch.zeros(n, self.dim) for n in self.depths)

    def sampler(self, graph: BehaviorGraph) -> UserSampler:
        return UserSampler(graph.stages(), excluded=graph.all_pairs())

    def loss(self, batch: UserBatch) -> Losses:
        *auxiliary, target = (triples.nodes(self.num_users) for triples in batch.triples)
        rows, row_index = needed(len(self.table), *target)
        tasks = zip(
            self._compute_cascade(rows), [*auxiliary, [row_index[t] for t in target]], strict=True
        )
        losses = [bpr(*triple_scores(*gather(nodes, *triple))) for nodes, triple in tasks]
        return {
            "bpr": torch.cat(losses).sum() / batch.size,
            "l2": self.l2 * compute_embedding_penalty(self.table, self.num_users),
        }

    def encode(self) -> Encoding:
        return split_nodes(self._compute_cascade()[-1], self.num_users)

    def _compute_cascade(self, rows: Tensor | None = None) -> list[Tensor]:
        """Return each `Z_b`, with the last restricted to `rows`."""
        blocks: list[Tensor] = [self.table]
        for stage, (matrix, depth) in enumerate(zip(self.matrices, self.depths, strict=True)):
            output_rows = rows if stage == len(self.matrices) - 1 else None
            h = blocks[-1]
            for layer in range(depth):
                h = self.conv.at(h, matrix, output_rows if layer == depth - 1 else None)
                if self.bias:
                    h.add_(self.biases[stage][layer])
            blocks.append(add_normalized(select_rows(blocks[-1], output_rows), h, 1)[1])
        return blocks[1:]
