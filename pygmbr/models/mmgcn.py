"""MMGCN (Wei et al., ACM Multimedia 2019), with each behavior as a modality."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.models.triples import MatrixModel
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import SumConv
from pygmbr.nn.linear import linear
from pygmbr.nn.losses import compute_squared_norms
from pygmbr.nn.parameters import create_parameter_groups, create_weight
from pygmbr.nn.tables import node_table
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat
from pygmbr.sampling.edges import EdgeSampler


class MMGCN(MatrixModel):
    """One tower per behavior, with its own embeddings `F_b`. All share the id embeddings `E`.

        H    = lrelu(T(R_b) X_b,l-1 W)                        X_b0 = nrm(F_b)
        Y    = lrelu(X_b,l-1 W_s + c_s) + E
        X_bl = lrelu(H W_g + c_g + Y)                         or lrelu([H | Y] W_g + c_g)
        Z    = mean over b of X_bL

    Args:
        combine: `add` or `concat`: the two forms of `X_bl`.
        positives: sample the positives from `all` behaviors, or only from the `target` pairs.
        l2: the weight of the mean squared entry of `E`, over the batch's users and over its items.
    """

    name = "mmgcn"
    trainer_defaults = {
        "lr": 3e-2,
        "schedule": "linear",
        "steps_per_epoch": 24,
        "max_epochs": 8,
        "patience": 6,
        "validate_every": 2,
    }
    search_space = {
        "trainer.lr": LogUniform(3e-3, 0.1),
        "model.l2": LogUniform(1e-5, 1.0),
        "model.matrix_lr_scale": LogUniform(3e-3, 1.0),
        "model.layers": Uniform(1, 3),
        "model.combine": ["add", "concat"],
    }

    negatives: Count = 4
    matrix_lr_scale: NonNegativeFloat = 0.1
    layers: Count = 2
    combine: Literal["add", "concat"] = "add"
    positives: Literal["all", "target"] = "all"

    def build(self, graph: BehaviorGraph) -> None:
        init, dim = torch.nn.init.xavier_normal_, self.dim
        self.add_table(graph, init)
        self.matrices = [
            adjacency(graph.get_interactions([name]), "row") for name in graph.behaviors
        ]
        self.tables = torch.nn.ParameterList(node_table(graph, dim, init) for _ in self.matrices)
        self.conv = SumConv()
        shape = len(self.matrices), self.layers
        self.message_weight = create_weight(*shape, dim, dim, init=init)
        self.self_weight = create_weight(*shape, dim, dim, init=init)
        self.out_weight = create_weight(
            *shape, dim if self.combine == "add" else 2 * dim, dim, init=init
        )
        self.self_bias = torch.nn.Parameter(torch.zeros(*shape, dim))
        self.out_bias = torch.nn.Parameter(torch.zeros(*shape, dim))

    def sampler(self, graph: BehaviorGraph) -> EdgeSampler:
        pairs = graph.all_pairs() if self.positives == "all" else graph.target_pairs()
        return EdgeSampler(pairs, self.negatives)

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return create_parameter_groups(self, [self.table, *self.tables], lr, self.matrix_lr_scale)

    def embed(self, rows: Tensor) -> Tensor:
        id_embeddings, outputs = self.table.index_select(0, rows), []
        for tower, matrix in enumerate(self.matrices):
            x = F.normalize(self.tables[tower])
            for layer in range(self.layers - 1):
                x = self._apply_layer((tower, layer), x, self.conv(x, matrix), self.table)
            x, mean = x.index_select(0, rows), self.conv.at(x, matrix, rows)
            outputs.append(self._apply_layer((tower, self.layers - 1), x, mean, id_embeddings))
        return sum(outputs[1:], outputs[0]) / len(outputs)

    def compute_penalty(self, rows: Tensor, embeddings: Tensor, frequency: Tensor) -> Tensor:
        weights = torch.where(rows < self.num_users, frequency, frequency / (1 + self.negatives))
        return weights @ compute_squared_norms(select_rows(self.table, rows)) / self.dim

    def _apply_layer(
        self, index: tuple[int, int], x: Tensor, mean: Tensor, id_embeddings: Tensor
    ) -> Tensor:
        h = F.leaky_relu(linear(mean, self.message_weight[index]))
        y = (
            F.leaky_relu_(linear(x, self.self_weight[index]) + self.self_bias[index])
            + id_embeddings
        )
        if self.combine == "add":
            out = linear(h, self.out_weight[index]) + y
        else:
            out = linear(torch.cat([h, y], 1), self.out_weight[index])
        return F.leaky_relu_(out + self.out_bias[index])
