"""NGCF (Wang et al., SIGIR 2019)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.models.triples import MatrixModel, compute_row_penalty
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import SumConv, get_receptive_fields
from pygmbr.nn.dropout import DropoutRate, dropout
from pygmbr.nn.linear import linear
from pygmbr.nn.parameters import create_weight
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat

_NEGATIVE_SLOPE = 0.2


class NGCF(MatrixModel):
    """Neural graph collaborative filtering. With `X = X_{l-1}` and `X_0 = E`:

        code:   Y = (D + I)^-1 (A + I) X    X_l = lrelu(Y W_1 + c_1) + lrelu((Y ⊙ X) W_2 + c_2)
                Z = [X_0 | nrm(X_1) | ... | nrm(X_L)]
        paper:  Y = S X                     X_l = lrelu((Y + X) W_1 + (Y ⊙ X) W_2)
                Z = [X_0 | X_1 | ... | X_L]

    Args:
        form: the authors' `code`, or the equations of their `paper`.
        graph: propagate over the `target` pairs or over `all` behaviors. The loss is on the target.
        dropout: the dropout rate of each `X_l`.
        l2: the weight of the penalty on the batch's rows of `Z`.
    """

    name = "ngcf"
    trainer_defaults = {
        "lr": 5e-2,
        "schedule": "linear",
        "steps_per_epoch": 16,
        "max_epochs": 21,
        "patience": 9,
        "validate_every": 3,
    }
    search_space = {
        "trainer.lr": LogUniform(3e-3, 0.1),
        "model.l2": LogUniform(1e-5, 0.1),
        "model.matrix_lr_scale": LogUniform(3e-3, 1.0),
        "model.layers": Uniform(1, 3),
        "model.dropout": Uniform(0.0, 0.5),
    }

    negatives: Count = 4
    l2: NonNegativeFloat = 3e-2
    matrix_lr_scale: NonNegativeFloat = 0.1
    layers: Count = 2
    form: Literal["code", "paper"] = "paper"
    graph: Literal["target", "all"] = "all"
    dropout: DropoutRate = 0.1

    def build(self, graph: BehaviorGraph) -> None:
        self.add_table(graph)
        pairs = graph.all_pairs() if self.graph == "all" else graph.target_pairs()
        self.matrix = adjacency(pairs, "symmetric" if self.form == "paper" else None)
        self.conv = SumConv()
        self.weight = create_weight(self.layers, 2, self.dim, self.dim)
        if self.form == "code":
            self.bias = create_weight(self.layers, 2, 1, self.dim)
            self.self_loop_degree = self.matrix.index.rowptr.diff().unsqueeze(1) + 1.0

    def embed(self, rows: Tensor) -> Tensor:
        x: Tensor = self.table
        parts = [x.index_select(0, rows)]
        for layer, field in enumerate(get_receptive_fields(self.matrix, rows, self.layers)):
            is_last = layer == self.layers - 1
            x, y = select_rows(x, field), self.conv.at(x, self.matrix, field)
            if self.form == "code":
                y = y.add_(x) / select_rows(self.self_loop_degree, field)
            x = dropout(self._apply_layer(layer, x, y), self.dropout, self.training)
            if field is not None and not is_last:
                x = torch.zeros_like(self.table).index_copy_(0, field, x)
            part = x if is_last else x.index_select(0, rows)
            parts.append(F.normalize(part) if self.form == "code" else part)
        return torch.cat(parts, 1)

    def compute_penalty(self, rows: Tensor, embeddings: Tensor, frequency: Tensor) -> Tensor:
        return compute_row_penalty(embeddings, frequency)

    def _apply_layer(self, layer: int, x: Tensor, y: Tensor) -> Tensor:
        w_1, w_2 = self.weight[layer]
        affinity = linear(y * x, w_2)
        if self.form == "paper":
            return F.leaky_relu_(affinity.add_(linear(y + x, w_1)), _NEGATIVE_SLOPE)
        c_1, c_2 = self.bias[layer]
        return F.leaky_relu_(linear(y, w_1) + c_1, _NEGATIVE_SLOPE) + F.leaky_relu_(
            affinity + c_2, _NEGATIVE_SLOPE
        )
