"""A limit on the items of one group, such as a category, in each list."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pygmbr.ops.arrays import Indices, Mask
from pygmbr.ranking.selection import Lists, create_empty_lists

_GROWTH_FACTOR = 8
_BLOCK_ENTRIES = 1 << 22


@dataclass(frozen=True, eq=False)
class GroupCap:
    """At most `max_count` items of one group per list.

    Attributes:
        groups: each item's group index, int64. Group -1 and the items past the end are not capped.
    """

    groups: Tensor
    max_count: int

    def mark_kept_entries(self, items: Indices) -> Mask:
        """Return the mask of the entries of the lists `items` that are within their group's cap."""
        groups = self.groups.numpy(force=True)
        has_group = (items >= 0) & (items < len(groups))
        group = np.full_like(items, -1)
        group[has_group] = groups[items[has_group]]
        order = group.argsort(kind="stable")
        ordered, shift = np.take_along_axis(group, order, 1), self.max_count
        # In sorted order, an entry exceeds the cap if it equals the one `max_count` before it.
        exceeds_cap = np.zeros(items.shape, dtype=bool)
        np.put_along_axis(
            exceeds_cap, order[:, shift:], ordered[:, shift:] == ordered[:, :-shift], 1
        )
        return (items >= 0) & ((group < 0) | ~exceeds_cap)

    def count_listable_items(self, item_count: int) -> int:
        """Return the greatest length of a list of distinct items below `item_count`."""
        return self._capped_size + max(item_count - len(self.groups), 0)

    @cached_property
    def _capped_size(self) -> int:
        sizes = torch.bincount(self.groups + 1, minlength=1)
        return int(sizes[0] + sizes[1:].clamp(max=self.max_count).sum())


def apply_group_cap(
    rank_rows: Callable[[Indices, int], Lists],
    rows: Indices,
    k: int,
    cap: GroupCap,
    item_count: int,
) -> Lists:
    """Return the first `k` entries of each full ranking that are within their group's cap.

    Args:
        rank_rows: returns the uncapped lists of some of `rows`, at a given length. A row is ranked
            again at a greater length until its capped list is full or its ranking ends.
    """
    items, scores = create_empty_lists(len(rows), k)
    pending, length = np.arange(len(rows)), k
    while len(pending):
        length = min(length * _GROWTH_FACTOR, item_count)
        has_more, block_size = [], _BLOCK_ENTRIES // length + 1
        for start in range(0, len(pending), block_size):
            block = pending[start : start + block_size]
            top_items, top_scores = rank_rows(rows[block], length)
            is_kept = cap.mark_kept_entries(top_items)
            kept_counts = is_kept.cumsum(1)
            row, column = (is_kept & (kept_counts <= k)).nonzero()
            target = block[row], kept_counts[row, column] - 1
            items[target], scores[target] = top_items[row, column], top_scores[row, column]
            has_more.append((kept_counts[:, -1] < k) & (top_items[:, -1] >= 0))
        pending = pending[np.concatenate(has_more) & (length < item_count)]
        if len(pending):
            # With few groups, a full list is shorter than `k`.
            pending = pending[(items[pending] >= 0).sum(1) < cap.count_listable_items(item_count)]
    return items, scores
