"""GC-MC (van den Berg et al., 2018), with behaviors as link labels and a ranking head."""

import itertools
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Encoding, Losses, Model
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import SumConv
from pygmbr.nn.dropout import DropoutRate, dropout
from pygmbr.nn.linear import linear
from pygmbr.nn.losses import bpr, triple_scores
from pygmbr.nn.parameters import create_parameter_groups, create_weight
from pygmbr.nn.tables import count_users_and_items, gather, needed, node_table
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.ops.sparse import SparseMatrix
from pygmbr.options import Count, NonNegativeFloat
from pygmbr.sampling.edges import EdgeSampler, Triples


class GCMC(Model):
    """Graph convolutional matrix completion. A pair's label `b` is its strongest behavior.

        m_b[v]       = Σ_{w ∈ N_b(v)} E_b[w] / δ_v            δ counts the edges of every label
        Z            = ReLU([m_1 | ... | m_K]) W
        logit_b(u,i) = Z[u] Q_b Z[i]ᵀ                         Q_b = Σ_c a_cb B_c

    BPR ranks each pair above items without an interaction, by its own label's logit. The score is
    the target's logit; with several targets, their logits weighted by their fraction of the pairs.

    Args:
        hidden: the width before `W`. `stack` divides it equally among the labels.
        accumulate: `stack` or `sum` the `m_b`. With `sum`, `E_b` is the sum of the first `b`
            embedding parameters (ordinal weight sharing).
        norm: `left` divides by `δ_v`, and `symmetric` by `sqrt(δ_v δ_w)`.
        bases: the number of matrices `B_c`.
        dropout: the rate of node dropout on the messages, and of dropout before `W`.
        matrix_lr_scale: the learning rate of all other parameters, relative to the embeddings'.
    """

    name = "gcmc"
    trainer_defaults = {
        "lr": 5e-2,
        "schedule": "linear",
        "steps_per_epoch": 32,
        "max_epochs": 12,
        "patience": 6,
        "validate_every": 3,
    }
    search_space = {
        "trainer.lr": LogUniform(5e-3, 0.2),
        "model.matrix_lr_scale": LogUniform(3e-3, 1.0),
        "model.dropout": Uniform(0.0, 0.7),
        "model.accumulate": ["stack", "sum"],
        "model.norm": ["left", "symmetric"],
    }

    dim: Count = 64
    hidden: Count = 192
    accumulate: Literal["stack", "sum"] = "stack"
    norm: Literal["left", "symmetric"] = "symmetric"
    bases: Count = 2
    dropout: DropoutRate = 0.1
    negatives: Count = 4
    matrix_lr_scale: NonNegativeFloat = 3e-2

    def build(self, graph: BehaviorGraph) -> None:
        self.num_users, self.num_nodes = graph.num_users, graph.num_users + graph.num_items
        # Targets are last, so that no auxiliary behavior overwrites a target pair's label.
        names, pairs = (*graph.auxiliary, *graph.task.target), graph.all_pairs()
        self.label = torch.zeros_like(pairs.keys)
        for label, name in enumerate(names):
            self.label[pairs.find(*graph.get_edges(name).edge_index)] = label
        self.matrices = [
            self._build_adjacency(pairs, self.label == label) for label in range(len(names))
        ]
        counts = self.label.bincount(minlength=len(names))
        counts[: len(graph.auxiliary)] = 0
        self.target_weights = counts / counts.sum().clamp(min=1)

        block_count = len(names) if self.accumulate == "stack" else 1
        width = max(self.hidden // block_count, 1)
        self.tables = torch.nn.ParameterList(node_table(graph, width) for _ in names)
        self.conv = SumConv()
        self.weight = create_weight(block_count * width, self.dim)
        orthogonal = partial(torch.nn.init.orthogonal_, gain=1.1)
        self.basis = create_weight(self.bases, self.dim, self.dim, init=orthogonal)
        self.mixture = create_weight(self.bases, len(names))

    def sampler(self, graph: BehaviorGraph) -> EdgeSampler:
        return EdgeSampler(graph.all_pairs(), self.negatives)

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return create_parameter_groups(self, self.tables, lr, self.matrix_lr_scale)

    def loss(self, batch: Triples) -> Losses:
        user, *items = nodes = batch.nodes(self.num_users)
        rows, row_index = needed(self.num_nodes, *nodes)
        z = self._apply_dense_layer(self._aggregate_messages(rows))
        # Each distinct user under each label: row `K u + b` is `Z[u] Q_b`.
        forms = torch.einsum("cb,cde->dbe", self.mixture, self.basis).flatten(1)
        user_count, _ = count_users_and_items(rows, self.num_users, self.num_nodes)
        user_queries = linear(z[:user_count], forms).view(-1, self.dim)
        user_index = len(self.matrices) * row_index[user] + self.label[batch.pair]
        users = user_queries.index_select(0, user_index)
        item_embeddings = gather(z, *(row_index[part] for part in items))
        return {"bpr": bpr(*triple_scores(users, *item_embeddings)).mean()}

    def encode(self) -> Encoding:
        z = self._apply_dense_layer(self._aggregate_messages())
        form = torch.einsum("cb,b,cde->de", self.mixture, self.target_weights, self.basis)
        return {"user": z[: self.num_users] @ form, "item": z[self.num_users :]}

    def _build_adjacency(self, pairs: InteractionMatrix, mask: Tensor) -> SparseMatrix:
        """Return the adjacency of the pairs in `mask`, normalized by the degrees in `pairs`."""
        matrix = adjacency(pairs.take(mask), None)
        degree = torch.cat([pairs.user_degree, pairs.item_degree]).float()
        receiver, sender = degree[matrix.index.row], degree[matrix.index.col]
        if self.norm == "left":
            return matrix.with_values(1 / receiver)
        return SparseMatrix(matrix.index, (receiver * sender).rsqrt(), symmetric=True)

    def _aggregate_messages(self, rows: Tensor | None = None) -> Tensor:
        """Return the accumulated `m_b`, restricted to `rows` if given."""
        node_mask = dropout(self.weight.new_ones(self.num_nodes, 1), self.dropout, self.training)
        embeddings = [embedding * node_mask for embedding in self.tables]
        if self.accumulate == "sum":
            embeddings = list(itertools.accumulate(embeddings))
        messages = [
            self.conv.at(*part, rows) for part in zip(embeddings, self.matrices, strict=True)
        ]
        if self.accumulate == "sum":
            return sum(messages[1:], messages[0])
        return torch.cat(messages, 1)

    def _apply_dense_layer(self, hidden: Tensor) -> Tensor:
        return linear(dropout(hidden.relu_(), self.dropout, self.training), self.weight)
