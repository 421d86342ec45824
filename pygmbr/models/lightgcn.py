"""LightGCN (He et al., SIGIR 2020)."""

from typing import Literal

from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.models.triples import TripleModel
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import MeanProp
from pygmbr.options import Count, NonNegativeFloat, NonNegativeInt


class LightGCN(TripleModel):
    """`Z = (E + S E + ... + S^L E) / (L + 1)` and `s(u, i) = <Z[u], Z[i]>`, trained by BPR.

    Args:
        graph: propagate over the `target` pairs or over `all` behaviors. The loss is on the target.
    """

    name = "lightgcn"
    trainer_defaults = {
        "lr": 5e-2,
        "schedule": "linear",
        "steps_per_epoch": 16,
        "max_epochs": 40,
        "patience": 12,
        "validate_every": 4,
    }
    search_space = {
        "trainer.lr": LogUniform(3e-3, 0.2),
        "model.l2": LogUniform(1e-5, 3e-2),
        "model.layers": Uniform(1, 4),
    }

    negatives: Count = 4
    l2: NonNegativeFloat = 3e-3
    layers: NonNegativeInt = 4
    graph: Literal["target", "all"] = "target"

    def build(self, graph: BehaviorGraph) -> None:
        self.add_table(graph)
        self.matrix = adjacency(graph.all_pairs() if self.graph == "all" else graph.target_pairs())
        self.prop = MeanProp(self.layers)

    def embed(self, rows: Tensor) -> Tensor:
        return self.prop(self.table, self.matrix, rows)
