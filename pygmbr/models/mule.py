"""MuLe (Lee et al., CIKM 2024)."""

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Encoding, Losses, Model, split_nodes
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.attention import AttentionConv, QuerySide
from pygmbr.nn.conv import NormProp, add_normalized, get_harmonic_weights
from pygmbr.nn.losses import bpr, compute_sampled_scores
from pygmbr.nn.stages import require_auxiliary
from pygmbr.nn.tables import needed, node_table
from pygmbr.ops.lookup import select_rows
from pygmbr.ops.sparse import SparseMatrix
from pygmbr.options import Count
from pygmbr.sampling.edges import EdgeSampler, Triples


class MuLe(Model):
    """Multi-grained encoders: all behaviors, each one, then its converted and unconverted pairs.

        G, X_b = Prop(R_all, E), Prop(R_b, G)
        I_b    = Prop(R_b ∧ R_K, X_b)                       the converted pairs
        C_b    = Prop(R_b ∧ ¬R_K, X_b), by attention with the queries X_K
        Z[v]   = Σ_Y softmax_Y(<θ, Y[v]>) Y[v]              over every I_b and C_b

    The paper first fuses the `X_b` into a query for that last softmax. The query shifts all its
    logits equally, so it is omitted. The loss is BPR on `<Z[u], Z[i]>`.

    Args:
        asker: see `AttentionConv`. The authors' code uses the `sender`, the paper the `receiver`.
    """

    name = "mule"
    trainer_defaults = {
        "lr": 7e-4,
        "schedule": "linear",
        "steps_per_epoch": 8,
        "max_epochs": 40,
        "patience": 15,
        "validate_every": 5,
    }
    search_space = {
        "trainer.lr": LogUniform(1e-4, 1e-2),
        "trainer.weight_decay": [0.0, 1e-7, 1e-5],
        "model.layers": Uniform(1, 2),
        "model.attention_layers": Uniform(1, 5),
    }

    dim: Count = 64
    layers: Count = 1
    attention_layers: Count = 2
    asker: QuerySide = "sender"
    negatives: Count = 4

    def build(self, graph: BehaviorGraph) -> None:
        require_auxiliary(self.name, graph)
        self.num_users = graph.num_users
        *auxiliary, target = graph.stages()
        self.table = node_table(graph, self.dim)
        self.theta = torch.nn.Parameter(torch.nn.init.xavier_uniform_(torch.empty(self.dim, 1)))
        self.unified, self.target_matrix = adjacency(graph.all_pairs()), adjacency(target)
        self.matrices = [
            (adjacency(pairs), adjacency(pairs & target), adjacency(pairs - target, norm=None))
            for pairs in auxiliary
        ]
        self.prop = NormProp(get_harmonic_weights(self.layers))
        self.attention = AttentionConv(self.asker)

    def sampler(self, graph: BehaviorGraph) -> EdgeSampler:
        return EdgeSampler(graph.target_pairs(), self.negatives)

    def loss(self, batch: Triples) -> Losses:
        triple = batch.nodes(self.num_users)
        rows, row_index = needed(len(self.table), *triple)
        embeddings = self._compute_embeddings(rows)
        scores = compute_sampled_scores(embeddings, *(row_index[nodes] for nodes in triple))
        return {"bpr": bpr(*scores).mean()}

    def encode(self) -> Encoding:
        return split_nodes(self._compute_embeddings(), self.num_users)

    def _compute_embeddings(self, rows: Tensor | None = None) -> Tensor:
        """Return `Z`, restricted to `rows` if given."""
        shared = self.prop(self.table, self.unified)
        query = self.prop(shared, self.target_matrix)
        parts = []
        for behavior_matrix, converted, unconverted in self.matrices:
            x = self.prop(shared, behavior_matrix)
            parts += [
                self.prop(x, converted, rows),
                select_rows(self._propagate_with_attention(x, query, unconverted), rows),
            ]
        weights = torch.stack([part @ self.theta for part in parts]).softmax(0)
        fused = weights[0] * parts[0]
        for weight, part in zip(weights[1:], parts[1:], strict=True):
            fused = fused.addcmul(weight, part)
        return fused

    def _propagate_with_attention(self, x: Tensor, query: Tensor, matrix: SparseMatrix) -> Tensor:
        total = x
        for weight in get_harmonic_weights(self.attention_layers):
            x, total = add_normalized(total, self.attention(x, query, matrix), weight)
        return total
