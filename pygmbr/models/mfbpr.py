"""MF-BPR (Rendle et al., UAI 2009)."""

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.search_space import LogUniform
from pygmbr.models.triples import TripleModel
from pygmbr.options import Count, NonNegativeFloat


class MFBPR(TripleModel):
    """`s(u, i) = <E[u], E[i]>`: matrix factorization of the target pairs, trained by BPR."""

    name = "mfbpr"
    trainer_defaults = {
        "lr": 5e-2,
        "schedule": "linear",
        "steps_per_epoch": 16,
        "max_epochs": 32,
        "patience": 32,
        "validate_every": 4,
    }
    search_space = {
        "trainer.lr": LogUniform(3e-3, 0.2),
        "model.l2": LogUniform(1e-4, 0.1),
        "model.negatives": [1, 4, 8],
    }

    negatives: Count = 4
    l2: NonNegativeFloat = 3e-2

    def build(self, graph: BehaviorGraph) -> None:
        self.add_table(graph, torch.nn.init.xavier_normal_)

    def embed(self, rows: Tensor) -> Tensor:
        return self.table.index_select(0, rows)
