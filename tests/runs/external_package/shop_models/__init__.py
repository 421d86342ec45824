"""A package outside pygmbr, which tests put on `PYTHONPATH`."""

from pygmbr import LightGCN
from pygmbr.models.search_space import LogUniform
from pygmbr.options import NonNegativeFloat


class BiasedLightGCN(LightGCN):
    """Adds `bias` times the item's log popularity to LightGCN's score."""

    trainer_defaults = {"max_epochs": 2}
    search_space = {**LightGCN.search_space, "model.bias": LogUniform(1e-3, 1.0)}

    bias: NonNegativeFloat = 0.01

    def build(self, graph):
        super().build(graph)
        items = graph.get_edges(graph.behaviors[0]).edge_index[1]
        self.log_counts = items.bincount(minlength=graph.num_items).log1p()

    def encode(self):
        return super().encode() | {"log_counts": self.log_counts}

    def score(self, encoding, users):
        return super().score(encoding, users) + self.bias * encoding["log_counts"]
