"""Batches of (user, positive, negatives), one for every pair."""

from typing import NamedTuple

from torch import Generator, Tensor

from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.sampling.base import NegativeSampler, Sampler


class Triples(NamedTuple):
    user: Tensor
    positive: Tensor
    negatives: Tensor
    """`(B, n)`."""
    pair: Tensor
    """The index of each (user, positive) among the sampler's pairs."""

    def nodes(self, num_users: int) -> tuple[Tensor, Tensor, Tensor]:
        """`user`, `positive` and `negatives` as row indices of a `node_table`."""
        return self.user, self.positive + num_users, self.negatives + num_users


class EdgeSampler(Sampler):
    """Visits each pair once, with new negatives that are not in `excluded` (default: `pairs`)."""

    def __init__(
        self,
        pairs: InteractionMatrix,
        negatives: int = 1,
        excluded: InteractionMatrix | None = None,
    ) -> None:
        self.pairs, self.negatives = pairs, negatives
        self.negative_sampler = NegativeSampler(pairs if excluded is None else excluded)
        # Skip the pairs of users who have no negative candidate.
        self.eligible_pairs = (
            self.negative_sampler.candidate_counts[pairs.user].nonzero().squeeze(1)
        )

    def __len__(self) -> int:
        return len(self.eligible_pairs)

    def sample_batch(self, examples: Tensor, generator: Generator) -> Triples:
        pair = self.eligible_pairs[examples]
        user = self.pairs.user[pair]
        negatives = self.negative_sampler.sample_items(user, self.negatives, generator)
        return Triples(user, self.pairs.item[pair], negatives, pair)
