"""MBGCN (Jin et al., SIGIR 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Losses, Phase
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.models.triples import MatrixModel
from pygmbr.nn.adjacency import biadjacency
from pygmbr.nn.conv import SumConv
from pygmbr.nn.dropout import DropoutRate, dropout
from pygmbr.nn.losses import compute_squared_norms
from pygmbr.nn.parameters import create_weight
from pygmbr.ops.sparse import SparseMatrix
from pygmbr.options import NonNegativeFloat, NonNegativeInt
from pygmbr.sampling.edges import Triples

_EPSILON = 1e-8


class MBGCN(MatrixModel):
    """Multi-behavior graph convolution. `avg_b` is the mean over a user's items under `b`.

        α_ub   = w_b n_ub / Σ_c w_c n_uc
        x_u    = [P[u] | (Σ_b α_ub avg_b(Q)[u]) W]
        x_i    = [Q[i] | (Σ_{u ∈ N_K(i)} P[u]) W]
        Y_b    = [Q | (G_b Q / rowsum(G_b)) V_b]              G_b = R_bᵀ R_b, never materialized
        s(u,i) = <x_u, x_i> + (μ / K) Σ_b <avg_b(Y_b)[u] C_b, Y_b[i]>

    Args:
        l2: the weight of `2 ‖x_u‖² + ‖x_i‖² + ‖x_j‖²`.
        edge_dropout: the dropout rate of the entries of each `R_b`, outside `G_b`.
        dropout: the dropout rate of `x_u` and `x_i`.
        pretrain_epochs: the epochs of MF-BPR, whose normalized embeddings initialize `P` and `Q`.
    """

    name = "mbgcn"
    trainer_defaults = {
        "lr": 1e-2,
        "schedule": "linear",
        "steps_per_epoch": 16,
        "max_epochs": 15,
        "patience": 9,
        "validate_every": 3,
    }
    search_space = {
        "trainer.lr": LogUniform(3e-4, 5e-2),
        "model.l2": LogUniform(1e-6, 1e-2),
        "model.mu": LogUniform(0.1, 10.0),
        "model.edge_dropout": Uniform(0.0, 0.5),
        "model.dropout": Uniform(0.0, 0.5),
    }

    mu: NonNegativeFloat = 1.0
    edge_dropout: DropoutRate = 0.2
    dropout: DropoutRate = 0.2
    pretrain_epochs: NonNegativeInt = 10
    pretrain_lr: NonNegativeFloat = 1e-2

    def build(self, graph: BehaviorGraph) -> None:
        init, dim, stages = torch.nn.init.xavier_normal_, self.dim, graph.stages()
        self.add_table(graph, init)
        self.conv = SumConv()
        self.histories = [biadjacency(pairs) for pairs in stages]
        self.degree = torch.stack([pairs.user_degree for pairs in stages], 1).float()
        self.item_graph_sums = [
            self.conv(degree, history.t) + _EPSILON
            for degree, history in zip(self.degree.split(1, 1), self.histories, strict=True)
        ]
        self.behavior_weight = torch.nn.Parameter(torch.ones(len(stages)))
        self.weight = create_weight(dim, dim, init=init)
        self.item_weight = create_weight(len(stages), dim, dim, init=init)
        self.relevance = create_weight(len(stages), 2 * dim, 2 * dim, init=init)

    def pretraining(self, graph: BehaviorGraph) -> list[Phase]:
        def compute_loss(batch: Triples) -> Losses:
            return self.compute_ranking_loss(batch, lambda rows: self.table.index_select(0, rows))

        def normalize_embeddings() -> None:
            self.table.copy_(F.normalize(self.table))

        epochs, sampler, lr = self.pretrain_epochs, self.sampler(graph), self.pretrain_lr
        phase = Phase("mfbpr", epochs, sampler, compute_loss, lr, normalize_embeddings)
        return [phase] if epochs else []

    def embed(self, rows: Tensor) -> Tensor:
        """Return `[x | item-graph terms]`; the `K` terms against `Q` share one column block."""
        p, q = self.table.split(self.get_split_sizes(self.get_all_rows()))
        users, items = rows.split(self.get_split_sizes(rows))
        items, degree = items - self.num_users, self.degree[users]

        means, user_terms, item_terms = [], [], []
        for stage, history in enumerate(self.histories):
            neighbors = self.conv(self.conv(q, history), history.t) / self.item_graph_sums[stage]
            mapped = neighbors @ self.item_weight[stage]
            y = torch.cat([q, mapped], 1)
            summed = self.conv.at(y, self._drop_edges(history), users)
            mean = summed / (degree[:, stage, None] + _EPSILON)
            means.append(mean[:, : self.dim])
            user_terms.append(mean @ (self.mu / len(self.histories) * self.relevance[stage]))
            item_terms.append(mapped.index_select(0, items))

        weighted = self.behavior_weight * degree
        alpha = weighted / (weighted.sum(1, keepdim=True) + _EPSILON)
        history_mean = (alpha.T.unsqueeze(2) * torch.stack(means)).sum(0)
        buyer_sum = self.conv.at(p, self._drop_edges(self.histories[-1].t), items)
        ego = self.table.index_select(0, rows)
        x = torch.cat([ego, torch.cat([history_mean, buyer_sum]) @ self.weight], 1)
        x_users, x_items = dropout(x, self.dropout, self.training).split(self.get_split_sizes(rows))

        q_terms, neighbor_terms = zip(*(term.chunk(2, 1) for term in user_terms), strict=True)
        user_rows = torch.cat([x_users, sum(q_terms[1:], q_terms[0]), *neighbor_terms], 1)
        return torch.cat([user_rows, torch.cat([x_items, ego[len(users) :], *item_terms], 1)])

    def compute_penalty(self, rows: Tensor, embeddings: Tensor, frequency: Tensor) -> Tensor:
        weights = frequency * (1 + (rows < self.num_users))
        return weights @ compute_squared_norms(embeddings[:, : 2 * self.dim])

    def _drop_edges(self, matrix: SparseMatrix) -> SparseMatrix:
        return matrix.with_values(dropout(matrix.value, self.edge_dropout, self.training))
