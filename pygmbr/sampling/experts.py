"""Multi-pass epochs: a self-supervised pass for each expert, then a ranking pass."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.ops.sparse import SparseMatrix
from pygmbr.sampling.base import sample_permutation
from pygmbr.sampling.edges import EdgeSampler

_EDGE_SAMPLE_RATIO = 0.8
_NEGATIVES_PER_POSITIVE = 3


class LinkPredictionBatch(NamedTuple):
    """Pairs of one stage (label 1), then random pairs (label 0)."""

    user: Tensor
    item: Tensor
    label: Tensor


class ViewBatch(NamedTuple):
    expert: str
    matrix: SparseMatrix
    """The expert's graph view, with its edges resampled for this epoch."""
    users: Tensor
    items: Tensor
    """The distinct users and items to contrast."""
    link_batches: dict[int, LinkPredictionBatch]
    """By stage index, for each non-empty auxiliary stage."""


class ExpertSampler(EdgeSampler):
    """Yields a pass of `ViewBatch` for each of `views`, then a pass of the target's `Triples`.

    Args:
        views: by expert. Each epoch samples 80% of a view's edge count, with replacement.
        max_rows: the maximum number of users, items and positives per stage in a `ViewBatch`.
    """

    def __init__(
        self, stages: list[InteractionMatrix], views: dict[str, SparseMatrix], max_rows: int
    ) -> None:
        super().__init__(stages[-1])
        self.auxiliary, self.views, self.max_rows = stages[:-1], views, max_rows

    def count_steps(self, batch_size: int) -> int:
        return (len(self.views) + 1) * super().count_steps(batch_size)

    def iter_epoch(self, batch_size: int, generator: Generator) -> Iterator[Any]:
        for expert, view in self.views.items():
            matrix, sizes = (
                _resample_edges(view, generator),
                (self.pairs.num_users, self.pairs.num_items),
            )
            for _ in range(super().count_steps(batch_size)):
                users, items = (
                    sample_permutation(size, generator)[: self.max_rows] for size in sizes
                )
                link_batches = {
                    stage: self._sample_links(pairs, generator)
                    for stage, pairs in enumerate(self.auxiliary)
                    if len(pairs)
                }
                yield ViewBatch(expert, matrix, users, items, link_batches)
        yield from super().iter_epoch(batch_size, generator)

    def _sample_links(self, pairs: InteractionMatrix, generator: Generator) -> LinkPredictionBatch:
        positive_keys = pairs.keys[_sample_uniform(len(pairs), self.max_rows, generator)]
        key_count = pairs.num_users * pairs.num_items
        keys = torch.cat(
            [
                positive_keys,
                _sample_uniform(key_count, _NEGATIVES_PER_POSITIVE * self.max_rows, generator),
            ]
        )
        label = (torch.arange(len(keys), device=keys.device) < self.max_rows).float()
        return LinkPredictionBatch(keys // pairs.num_items, keys % pairs.num_items, label)


def _resample_edges(matrix: SparseMatrix, generator: Generator) -> SparseMatrix:
    """Weight each edge by the number of times that it is sampled, without renormalizing."""
    edge_count = len(matrix.value)
    sampled_edges = _sample_uniform(
        max(edge_count, 1), int(_EDGE_SAMPLE_RATIO * edge_count), generator
    )
    return matrix.with_values(matrix.value * sampled_edges.bincount(minlength=edge_count))


def _sample_uniform(limit: int, count: int, generator: Generator) -> Tensor:
    return torch.randint(limit, (count,), generator=generator, device=generator.device)
