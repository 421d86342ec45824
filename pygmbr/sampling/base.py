"""The sampler interface, and the random primitives that samplers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Generator, Tensor

from pygmbr.ops.interaction_matrix import InteractionMatrix


class Sampler(ABC):
    """An epoch is `len(sampler)` examples, shuffled and split into batches."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample_batch(self, examples: Tensor, generator: Generator) -> Any:
        """The batch for the sorted example indices `examples`."""

    def count_steps(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def iter_epoch(self, batch_size: int, generator: Generator) -> Iterator[Any]:
        batches = sample_permutation(len(self), generator).split(batch_size)
        # `split` returns one empty batch if there are no examples.
        for examples in batches[: self.count_steps(batch_size)]:
            # Sorting groups a batch by user, which improves memory locality.
            yield self.sample_batch(examples.sort().values, generator)


def sample_permutation(count: int, generator: Generator) -> Tensor:
    return torch.randperm(count, generator=generator, device=generator.device)


def sample_integers(limits: Tensor, generator: Generator) -> Tensor:
    """A uniform integer in `[0, limit)` for each limit; 0 where the limit is 0."""
    random_bits = torch.randint(1 << 62, limits.shape, generator=generator, device=limits.device)
    return random_bits % limits.clamp(min=1)


class NegativeSampler:
    """Samples uniformly from each user's candidates: the items that are not in their `pairs`.

    One binary search finds the r-th candidate. There is no rejection loop, so the cost does not
    depend on the user's degree.
    """

    def __init__(self, pairs: InteractionMatrix) -> None:
        self.rowptr, self.num_items = pairs.rowptr, pairs.num_items
        self.candidate_counts = pairs.num_items - pairs.user_degree
        index_in_row = torch.arange(len(pairs), device=pairs.keys.device) - pairs.rowptr[pairs.user]
        # For each pair, `user * num_items` plus the number of candidates below its item.
        self.search_keys = pairs.keys - index_in_row

    def sample_items(self, users: Tensor, count: int, generator: Generator) -> Tensor:
        """`(len(users), count)` items. A user without candidates gets an arbitrary one."""
        users = users.unsqueeze(1)
        rank = sample_integers(self.candidate_counts[users].expand(-1, count), generator)
        pair_index = torch.searchsorted(self.search_keys, users * self.num_items + rank, right=True)
        return (rank + pair_index - self.rowptr[users]).clamp_(max=self.num_items - 1)
