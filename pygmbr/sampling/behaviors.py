"""Batches over the pairs of every behavior, with a ranking triple on the target for each."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pygmbr.ops.indexing import compute_offsets
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.sampling.base import NegativeSampler, Sampler, sample_integers, sample_permutation


class LabeledPairs(NamedTuple):
    user: Tensor
    behavior: Tensor
    items: Tensor
    """`(B, 1 + n)`: the positive item, then negatives."""


class Histories(NamedTuple):
    """The target pairs of the distinct users of a batch's triples."""

    users: Tensor
    row: Tensor
    """For each pair, its user's index in `users`."""
    item: Tensor
    positive: Tensor
    """For each triple, the index of its (user, positive) pair in `row` and `item`."""


class BehaviorBatch(NamedTuple):
    pairs: LabeledPairs
    user: Tensor
    """The triples' users, which may differ from those of `pairs`."""
    positive: Tensor
    negative: Tensor
    histories: Histories


class BehaviorSampler(Sampler):
    """An epoch visits each pair of each stage once, and samples a target triple for its user.

    Negatives are sampled outside `excluded`. A user without a target item gets no triple.

    Args:
        run_length: the number of a user's triples that share a batch. Scoring a triple reads the
            user's whole history, once per run. With 1, a triple is in the batch of its pair.
        uniform_users: give every user equally many runs, instead of one triple per pair.
    """

    def __init__(
        self,
        stages: list[InteractionMatrix],
        excluded: InteractionMatrix,
        negatives: int,
        run_length: int,
        uniform_users: bool = False,
    ) -> None:
        self.target, self.negatives, self.run_length = stages[-1], negatives, run_length
        self.negative_sampler = NegativeSampler(excluded)
        user = torch.cat([pairs.user for pairs in stages])
        order = user.argsort(stable=True)
        order = order[self.negative_sampler.candidate_counts[user[order]] > 0]
        self.user = user[order]
        self.item = torch.cat([pairs.item for pairs in stages])[order]
        stage_indices = [torch.full_like(pairs.keys, stage) for stage, pairs in enumerate(stages)]
        self.behavior = torch.cat(stage_indices)[order]
        # With `uniform_users`, one example of each user who has a triple.
        self.user_examples = order[:0]
        if uniform_users:
            users, counts = self.user.unique_consecutive(return_counts=True)
            self.user_examples = compute_offsets(counts)[:-1][self.target.user_degree[users] > 0]

    def __len__(self) -> int:
        return len(self.user)

    def iter_epoch(self, batch_size: int, generator: Generator) -> Iterator[BehaviorBatch]:
        if self.run_length == 1 and not len(self.user_examples):
            yield from super().iter_epoch(batch_size, generator)
            return
        examples = sample_permutation(len(self), generator)
        triples = self._sample_runs(generator)
        for start in range(0, len(self), batch_size):
            rows = slice(start, start + batch_size)
            yield self.sample_batch(examples[rows].sort().values, generator, triples[rows])

    def sample_batch(
        self, examples: Tensor, generator: Generator, triples: Tensor | None = None
    ) -> BehaviorBatch:
        user = self.user[examples]
        negatives = self.negative_sampler.sample_items(user, self.negatives, generator)
        items = torch.cat([self.item[examples].unsqueeze(1), negatives], 1)
        triple_users = user if triples is None else self.user[triples]
        triple_users = triple_users[self.target.user_degree[triple_users] > 0]
        users, user_index = triple_users.unique(return_inverse=True)
        row, history_items = self.target.get_user_rows(users)
        degree = self.target.user_degree[users]
        positive = compute_offsets(degree)[user_index] + sample_integers(
            degree[user_index], generator
        )
        return BehaviorBatch(
            LabeledPairs(user, self.behavior[examples], items),
            triple_users,
            history_items[positive],
            self.negative_sampler.sample_items(triple_users, 1, generator).squeeze(1),
            Histories(users, row, history_items, positive),
        )

    def _sample_runs(self, generator: Generator) -> Tensor:
        """Return, for each triple of an epoch, an example of its user."""
        run_count = -(-len(self) // self.run_length)
        order = sample_permutation(run_count, generator)
        if user_count := len(self.user_examples):
            examples = self.user_examples[sample_permutation(user_count, generator)]
            return examples[order % user_count].repeat_interleave(self.run_length)[: len(self)]
        steps = torch.arange(self.run_length, device=order.device)
        triples = (order.unsqueeze(1) * self.run_length + steps).flatten()
        return triples[triples < len(self)]
