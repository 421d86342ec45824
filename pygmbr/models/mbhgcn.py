"""MB-HGCN (Yan et al., 2023)."""

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Encoding, Losses, Model
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import NormProp, get_harmonic_weights
from pygmbr.nn.losses import bpr, compute_embedding_penalty, triple_scores
from pygmbr.nn.tables import count_users_and_items, gather, needed, node_table
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat
from pygmbr.sampling.users import UserBatch, UserSampler


class MBHGCN(Model):
    """A global encoder on all behaviors, refined per behavior and fused per task.

        G, X_b = Prop(R_all, E), Prop(R_b, G)
        z_uk   = G[u] + Σ_b softmax_b(<X_k[u], X_b[u]> / √attention_dim) X_b[u]
        z_i    = G[i] + Σ_b γ_ib X_b[i]             γ_ib ∝ w_b n_ib, the item's degree in R_b
        L      = Σ_k BPR(<z_uk, z_i>) + l2 (‖P‖ + ‖Q‖) / items

    Args:
        bias: add a learned vector after each product, as the authors' code does.
        attention_dim: 32 in the authors' code, `dim` in the paper.
    """

    name = "mbhgcn"
    trainer_defaults = {
        "lr": 1e-2,
        "schedule": "linear",
        "steps_per_epoch": 4,
        "max_epochs": 40,
        "patience": 20,
        "validate_every": 5,
    }
    search_space = {
        "trainer.lr": LogUniform(1e-3, 5e-2),
        "model.l2": LogUniform(1e-4, 1.0),
        "model.layers": Uniform(1, 3),
    }

    dim: Count = 64
    layers: Count = 2
    bias: bool = False
    attention_dim: Count = 32
    l2: NonNegativeFloat = 1e-3

    def build(self, graph: BehaviorGraph) -> None:
        self.num_users, stages = graph.num_users, graph.stages()
        self.table = node_table(graph, self.dim)
        self.unified = adjacency(graph.all_pairs())
        self.matrices = [adjacency(pairs) for pairs in stages]
        self.item_degrees = torch.stack([pairs.item_degree for pairs in stages]).float()
        self.importance = torch.nn.Parameter(torch.ones(len(stages), 1))
        self.prop = NormProp(get_harmonic_weights(self.layers))
        if self.bias:
            self.biases = torch.nn.Parameter(torch.zeros(1 + len(stages), self.layers, self.dim))

    def sampler(self, graph: BehaviorGraph) -> UserSampler:
        return UserSampler(graph.stages(), excluded=graph.all_pairs())

    def loss(self, batch: UserBatch) -> Losses:
        tasks = [triples.nodes(self.num_users) for triples in batch.triples]
        rows, row_index = needed(len(self.table), *(nodes for task in tasks for nodes in task))
        users, items = self._compute_embeddings(rows)
        losses = []
        for task, (user, *candidates) in enumerate(tasks):
            item_embeddings = gather(items, *(row_index[item] - len(users) for item in candidates))
            user_embeddings = users[:, task].index_select(0, row_index[user])
            losses.append(bpr(*triple_scores(user_embeddings, *item_embeddings)))
        return {
            "bpr": torch.cat(losses).sum() / batch.size,
            "l2": self.l2 * compute_embedding_penalty(self.table, self.num_users),
        }

    def encode(self) -> Encoding:
        users, items = self._compute_embeddings()
        return {"user": users[:, -1].contiguous(), "item": items}

    def _compute_embeddings(self, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return `z_uk` as `(users, tasks, d)` and `z_i`, restricted to ascending `rows`."""
        first_bias, *biases = self.biases if self.bias else [None] * (1 + len(self.matrices))
        shared = self.prop(self.table, self.unified, bias=first_bias)
        outputs = [
            self.prop(shared, m, rows, b) for m, b in zip(self.matrices, biases, strict=True)
        ]
        user_count = self.num_users
        if rows is not None:
            user_count, _ = count_users_and_items(rows, self.num_users, len(self.table))
        (shared_users, *stage_users), (items, *stage_items) = zip(
            *(
                x.split([user_count, len(x) - user_count])
                for x in (select_rows(shared, rows), *outputs)
            ),
            strict=True,
        )

        users = torch.stack(stage_users, 1)
        attention = (users @ users.mT / self.attention_dim**0.5).softmax(2)

        degrees = self.item_degrees
        if rows is not None:
            degrees = degrees[:, rows[user_count:] - self.num_users]
        weights = self.importance * degrees
        for gamma, x in zip(weights / (weights.sum(0) + 1e-8), stage_items, strict=True):
            items = items.addcmul(gamma.unsqueeze(1), x)
        return shared_users.unsqueeze(1) + attention @ users, items
