"""Batches of triples together with their users' item sequences."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.sampling.base import Sampler, sample_permutation
from pygmbr.sampling.edges import EdgeSampler, Triples


class SequenceBatch(NamedTuple):
    """Sequences in `PackedSequence` layout: by descending length, without padding."""

    items: Tensor
    batch_sizes: Tensor
    next_item: Tensor
    """The item after each sequence."""


class SequenceSampler(Sampler):
    """The triples of `edge_sampler`, and sequences for up to `max_sequences` of their users.

    Args:
        latest_items: from `get_latest_items`. If None, batches have no sequences.
    """

    def __init__(
        self, edge_sampler: EdgeSampler, latest_items: Tensor | None, max_sequences: int
    ) -> None:
        self.edge_sampler, self.latest_items, self.max_sequences = (
            edge_sampler,
            latest_items,
            max_sequences,
        )

    def __len__(self) -> int:
        return len(self.edge_sampler)

    def sample_batch(
        self, examples: Tensor, generator: Generator
    ) -> tuple[Triples, SequenceBatch | None]:
        triples = self.edge_sampler.sample_batch(examples, generator)
        if self.latest_items is None:
            return triples, None
        users = triples.user.unique_consecutive()
        users = users[self.latest_items[users, -2] >= 0]
        if not len(users):
            return triples, None
        sequences = self.latest_items[
            users[sample_permutation(len(users), generator)[: self.max_sequences]]
        ]
        inputs, next_item = sequences[:, :-1], sequences[:, -1]
        lengths, order = (inputs >= 0).sum(1).sort(descending=True, stable=True)
        steps = torch.arange(inputs.shape[1], device=inputs.device).unsqueeze(1)
        step, row = (steps < lengths).nonzero(as_tuple=True)
        items = inputs[order[row], inputs.shape[1] - lengths[row] + step]
        return triples, SequenceBatch(items, step.bincount().cpu(), next_item[order])


def get_latest_items(pairs: InteractionMatrix, time: Tensor, length: int) -> Tensor:
    """`(users, length)`: up to `length` items each, oldest first, padded on the left with -1.

    Equal times are ordered at random, so that item indices do not determine the order.
    """
    order = torch.randperm(len(pairs), device=time.device)
    for key in (time, pairs.user):
        order = order[key[order].argsort(stable=True)]
    distance_to_end = pairs.rowptr[pairs.user + 1] - torch.arange(len(pairs), device=time.device)
    is_kept = distance_to_end <= length
    items = torch.full((pairs.num_users, length), -1, device=time.device)
    items[pairs.user[is_kept], length - distance_to_end[is_kept]] = pairs.item[order[is_kept]]
    return items
