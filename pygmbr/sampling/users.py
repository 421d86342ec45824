"""Batches of users, each with triples from several sets of pairs."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.sampling.base import NegativeSampler, Sampler, sample_integers
from pygmbr.sampling.edges import Triples


class UserBatch(NamedTuple):
    size: int
    """The number of users, including those without a triple in some set."""
    triples: list[Triples]
    """One for each set, sorted by user."""


class UserSampler(Sampler):
    """An epoch visits once each user who has a pair in any of `pair_sets`.

    Args:
        excluded: the pairs that are never negatives; by default, those of the positive's set.
        max_triples: triples per user and set, up to the user's degree, drawn with replacement.
    """

    def __init__(
        self,
        pair_sets: list[InteractionMatrix],
        excluded: InteractionMatrix | None = None,
        max_triples: int = 1,
    ) -> None:
        self.pair_sets = pair_sets
        self.negative_samplers = (
            [NegativeSampler(pairs) for pairs in pair_sets]
            if excluded is None
            else [NegativeSampler(excluded)] * len(pair_sets)
        )
        # A user without negative candidates gets no triples.
        self.triple_counts = [
            pairs.user_degree.clamp(max=max_triples) * (sampler.candidate_counts > 0)
            for pairs, sampler in zip(pair_sets, self.negative_samplers, strict=True)
        ]
        self.users = torch.stack(self.triple_counts).sum(0).nonzero().squeeze(1)

    def __len__(self) -> int:
        return len(self.users)

    def sample_batch(self, examples: Tensor, generator: Generator) -> UserBatch:
        users, triples = self.users[examples], []
        for pairs, sampler, triple_counts in zip(
            self.pair_sets, self.negative_samplers, self.triple_counts, strict=True
        ):
            user = users.repeat_interleave(triple_counts[users])
            pair = pairs.rowptr[user] + sample_integers(pairs.user_degree[user], generator)
            triples.append(
                Triples(user, pairs.item[pair], sampler.sample_items(user, 1, generator), pair)
            )
        return UserBatch(len(users), triples)
