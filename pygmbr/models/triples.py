"""Base classes of the models that learn node embeddings by BPR on sampled triples."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Encoding, Losses, Model, split_nodes
from pygmbr.nn.losses import bpr, compute_sampled_scores, compute_squared_norms
from pygmbr.nn.parameters import create_parameter_groups
from pygmbr.nn.tables import count_users_and_items, needed, node_table
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat
from pygmbr.sampling.edges import EdgeSampler, Triples


class TripleRanking(NamedTuple):
    """The result of ranking a batch of triples."""

    bpr: Tensor
    """The mean loss."""
    rows: Tensor
    """The batch's distinct nodes, ascending."""
    embeddings: Tensor
    frequency: Tensor
    """The occurrences of each of `rows`, divided by the batch size."""


def rank_triples(
    nodes: Sequence[Tensor], num_nodes: int, embed: Callable[[Tensor], Tensor]
) -> TripleRanking:
    """Compute BPR on `nodes` (users, positives, negatives), embedding each distinct node once."""
    rows, row_index = needed(num_nodes, *nodes)
    z, indices = embed(rows), [row_index[part] for part in nodes]
    flat_index = torch.cat([index.flatten() for index in indices])
    counts = z.new_zeros(len(rows)).index_add_(0, flat_index, z.new_ones(len(flat_index)))
    loss = bpr(*compute_sampled_scores(z, *indices)).mean()
    return TripleRanking(loss, rows, z, counts / len(nodes[0]))


def compute_row_penalty(embeddings: Tensor, frequency: Tensor) -> Tensor:
    """Return `RegRows`: half the squared norms of a batch's `embeddings`, per example."""
    return frequency @ compute_squared_norms(embeddings) / 2


class TripleModel(Model):
    """`s(u, i) = <Z[u], Z[i]>` and `L = BPR(s) + λ RegRows(E)`, over the target pairs.

    `E` holds the learned embeddings, and `RegRows` is the L2 penalty on a batch's rows. A subclass
    calls `add_table` in `build`, and computes `Z` in `embed`.

    Args:
        negatives: the number of negative items per positive.
        l2: `λ`.
    """

    dim: Count = 64
    negatives: Count = 1
    l2: NonNegativeFloat = 1e-4

    def add_table(
        self, graph: BehaviorGraph, init: Callable[[Tensor], Any] = torch.nn.init.xavier_uniform_
    ) -> None:
        """Create the embedding parameter `E` as `self.table`."""
        self.num_users = graph.num_users
        self.table = node_table(graph, self.dim, init)

    def embed(self, rows: Tensor) -> Tensor:
        """Return `Z[rows]`. `rows` is distinct and ascending, so the users come first."""
        raise NotImplementedError

    def compute_penalty(self, rows: Tensor, embeddings: Tensor, frequency: Tensor) -> Tensor:
        """Return the term that `l2` weights. The arguments are as in `TripleRanking`."""
        return compute_row_penalty(select_rows(self.table, rows), frequency)

    def sampler(self, graph: BehaviorGraph) -> EdgeSampler:
        return EdgeSampler(graph.target_pairs(), self.negatives)

    def loss(self, batch: Triples) -> Losses:
        return self.compute_ranking_loss(batch, self.embed)

    def compute_ranking_loss(self, batch: Triples, embed: Callable[[Tensor], Tensor]) -> Losses:
        ranking = rank_triples(batch.nodes(self.num_users), len(self.table), embed)
        penalty = self.compute_penalty(ranking.rows, ranking.embeddings, ranking.frequency)
        return {"bpr": ranking.bpr, "l2": self.l2 * penalty}

    def encode(self) -> Encoding:
        return split_nodes(self.embed(self.get_all_rows()), self.num_users)

    def get_all_rows(self) -> Tensor:
        return torch.arange(len(self.table), device=self.table.device)

    def get_split_sizes(self, rows: Tensor) -> list[int]:
        """Return the numbers of users and of items in `rows`, for `Tensor.split`."""
        return count_users_and_items(rows, self.num_users, len(self.table))


class MatrixModel(TripleModel):
    """A `TripleModel` with weight matrices, which have their own learning rate.

    Args:
        matrix_lr_scale: the learning rate of all other parameters, relative to the embeddings'.
    """

    matrix_lr_scale: NonNegativeFloat = 1.0

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return create_parameter_groups(self, [self.table], lr, self.matrix_lr_scale)
