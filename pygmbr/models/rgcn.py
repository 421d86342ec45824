"""R-GCN (Schlichtkrull et al., ESWC 2018), adapted to ranking."""

from functools import partial

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.models.triples import MatrixModel
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import SumConv
from pygmbr.nn.linear import linear
from pygmbr.nn.parameters import WeightInit, create_block_identity_weight
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat


class RGCN(MatrixModel):
    """Each behavior is two relations `r`, one towards users and one towards items.

        X_l[v] = act(X_{l-1}[v] W_0 + Σ_r mean_{w ∈ N_r(v)} X_{l-1}[w] W_r)       X_0 = E
        s(u,i) = <X_L[u] ⊙ a, X_L[i]>                                             DistMult

    `act` is ReLU, and the identity in the last layer.

    Args:
        init: `identity` initializes a layer as the mean of its terms, and `xavier` at random.
    """

    name = "rgcn"
    trainer_defaults = {
        "lr": 3e-2,
        "schedule": "linear",
        "steps_per_epoch": 16,
        "max_epochs": 21,
        "patience": 9,
        "validate_every": 3,
    }
    search_space = {
        "trainer.lr": LogUniform(3e-3, 0.1),
        "model.l2": LogUniform(1e-5, 0.1),
        "model.matrix_lr_scale": LogUniform(1e-4, 1.0),
        "model.layers": Uniform(1, 3),
    }

    negatives: Count = 4
    l2: NonNegativeFloat = 3e-3
    matrix_lr_scale: NonNegativeFloat = 1e-3
    layers: Count = 1
    init: WeightInit = "identity"

    def build(self, graph: BehaviorGraph) -> None:
        self.add_table(graph)
        self.relations = [
            adjacency(graph.get_interactions([name]), "row") for name in graph.behaviors
        ]
        self.conv = SumConv()
        create_square_weight = partial(
            create_block_identity_weight, init=self.init, scale=1 / (1 + len(self.relations))
        )
        self.self_weight = create_square_weight(self.layers, self.dim, self.dim)
        # Indexed by layer, receiving side (users, items) and behavior.
        self.relation_weight = create_square_weight(
            self.layers, 2, len(self.relations), self.dim, self.dim
        )
        self.decoder = torch.nn.Parameter(torch.ones(self.dim))

    def embed(self, rows: Tensor) -> Tensor:
        x: Tensor = self.table
        for layer in range(self.layers - 1):
            x = torch.cat(self._apply_layer(layer, x, None)).relu_()
        users, items = self._apply_layer(self.layers - 1, x, rows)
        return torch.cat([users * self.decoder, items])

    def _apply_layer(self, layer: int, x: Tensor, rows: Tensor | None) -> list[Tensor]:
        """Return the user and the item outputs, restricted to `rows` if given."""
        inputs = [
            select_rows(x, rows),
            *(self.conv.at(x, matrix, rows) for matrix in self.relations),
        ]
        sizes = self.get_split_sizes(self.get_all_rows() if rows is None else rows)
        sides = torch.cat(inputs, 1).split(sizes)
        return [
            linear(side, torch.cat([self.self_weight[layer], *weights]))
            for side, weights in zip(sides, self.relation_weight[layer], strict=True)
        ]
