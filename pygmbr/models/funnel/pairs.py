"""Aggregation of histories into one row per (history, item) pair."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from pygmbr.data.histories import UserHistories
from pygmbr.models.funnel.config import FeatureConfig
from pygmbr.ops.arrays import (
    Floats,
    Indices,
    Mask,
    argsort_keys,
    find_unique_pairs,
    mark_group_starts,
)


class EventArrays(NamedTuple):
    """The fields of `UserHistories`, in NumPy."""

    row: Indices
    item: Indices
    behavior: Indices
    user: Indices
    time: Indices | None
    rating: Floats | None

    @classmethod
    def from_histories(cls, histories: UserHistories) -> EventArrays:
        rowptr = histories.rowptr.numpy(force=True)
        required = histories.item, histories.behavior, histories.user
        item, behavior, user = (column.numpy(force=True) for column in required)
        time, rating = (
            None if column is None else column.numpy(force=True)
            for column in (histories.time, histories.rating)
        )
        row = np.arange(len(user)).repeat(rowptr[1:] - rowptr[:-1])
        return cls(row, item, behavior, user, time, rating)


@dataclass(frozen=True)
class PairTable:
    """The input of both the item statistics and the features of a query.

    Attributes:
        user: one per history, as in `UserHistories`.
        row, item: ascending by history and then by item.
        counts: `(pairs, behaviors)`, the number of events.
        stage_mask: `(pairs, stages)`, whether the pair has an event in each stage.
        priority: orders by row, and then by `time` or, without times, by the strongest stage.
        time: that of the pair's latest event.
        rating: the pair's highest edge weight.
        recency_rank: from `truncate_rows`: 0 for a row's latest pair, 1 for the one before, etc.
    """

    user: Indices
    row: Indices
    item: Indices
    counts: Floats
    stage_mask: Mask
    priority: Indices
    time: Indices | None
    rating: Floats | None
    recency_rank: Indices | None = None

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def lengths(self) -> Indices:
        """The pair count of each row."""
        return np.bincount(self.row, minlength=len(self.user))

    @cached_property
    def keys(self) -> Indices:
        return self.row << 32 | self.item

    def take_pairs(self, mask: Mask) -> PairTable:
        columns = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "user"}
        return replace(self, **{n: c[mask] for n, c in columns.items() if c is not None})

    def truncate_rows(self, max_length: int) -> tuple[PairTable, Mask]:
        """Keep each row's pairs of highest `priority`.

        Returns:
            The table, and the mask of its pairs in this one.
        """
        # A fixed hash breaks ties.
        hashes = (self.item + 1) * (2 * self.user + 40503)[self.row] % 65521
        rank = np.empty_like(hashes)
        rank[argsort_keys(hashes - (self.priority << 16))] = np.arange(-len(rank), 0)
        rank += self.lengths.cumsum()[self.row]
        table, is_kept = replace(self, recency_rank=rank), rank < max_length
        return table if is_kept.all() else table.take_pairs(is_kept), is_kept

    def to_matrix(self, mask: Mask, item_count: int) -> sp.csr_array:
        """Return the binary histories × items matrix of the pairs in `mask`."""
        item = self.item[mask].astype(np.int32)
        rowptr = np.bincount(self.row[mask] + 1, minlength=len(self.user) + 1).cumsum()
        arrays = np.ones(len(item), np.float32), item, rowptr.astype(np.int32)
        return sp.csr_array(arrays, shape=(len(self.user), item_count))


def aggregate_pairs(events: EventArrays, config: FeatureConfig) -> tuple[PairTable, Indices]:
    """Return the table of `events`, and the index of each event's pair."""
    schema, behavior = config.schema, events.behavior
    row, item, pair_of_event = find_unique_pairs(events.row, events.item)
    pair_count = len(row)
    counts = np.zeros((pair_count, len(schema.stage)), np.float32)
    np.add.at(counts.ravel(), pair_of_event * len(schema.stage) + behavior, np.float32(1))
    stage_mask = np.zeros((pair_count, schema.stage_count), bool)
    stage_mask[pair_of_event, schema.stage[behavior]] = True
    time = rating = None
    if config.use_times:
        assert events.time is not None
        time = select_last_values(events.time, pair_of_event, pair_count)
        time_rank = mark_group_starts(events.row, events.time).cumsum()
        priority = select_last_values(time_rank, pair_of_event, pair_count)
    else:
        priority = row * schema.stage_count + compute_depths(stage_mask)
    if schema.rating_range is not None:
        low, mean, high = schema.rating_range[behavior].T
        given = mean if events.rating is None else events.rating.astype(np.float32)
        rating = np.full(pair_count, -np.inf, np.float32)
        np.maximum.at(rating, pair_of_event, np.where(np.isnan(given), mean, given).clip(low, high))
    table = PairTable(events.user, row, item, counts, stage_mask, priority, time, rating)
    return table, pair_of_event


def compute_depths(stage_mask: Mask) -> Indices:
    """Return the strongest stage of each pair, from 1."""
    return stage_mask.shape[1] - stage_mask[:, ::-1].argmax(1)


def select_last_values(values: NDArray, group: Indices, group_count: int) -> NDArray:
    """Return the last of each group's `values`. An empty group gets 0."""
    selected = np.zeros(group_count, values.dtype)
    selected[group] = values
    return selected


def sum_groups(values: NDArray, group: Indices, group_count: int) -> Floats:
    """Sum the entries of a vector, or the rows of a matrix, by `group`."""
    if values.ndim == 1:
        return np.bincount(group, values, group_count).astype(np.float32)
    width = values.shape[1]
    flat_index = (group * width)[:, None] + np.arange(width)
    return sum_groups(values.ravel(), flat_index.ravel(), group_count * width).reshape(-1, width)
