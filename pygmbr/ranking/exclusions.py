"""The items that each query of a batch must not list."""

from dataclasses import dataclass

import numpy as np

from pygmbr.ops.arrays import ITEM_MASK, Indices, Mask, expand_ranges, find_keys


@dataclass(frozen=True, eq=False)
class Exclusions:
    """(row, item) pairs of a `row_count` by `item_count` matrix.

    Attributes:
        keys: `row << 32 | item`, ascending. A key may be repeated.
    """

    keys: Indices
    row_count: int
    item_count: int

    @classmethod
    def from_csr_rows(
        cls, rowptr: Indices, item: Indices, rows: Indices, item_count: int
    ) -> Exclusions:
        """Copy the `rows` of a CSR matrix with ascending items."""
        starts = rowptr[rows]
        row, index = expand_ranges(starts, rowptr[rows + 1] - starts)
        return cls(row << 32 | item[index], len(rows), item_count)

    @classmethod
    def from_query_items(cls, items: Indices, item_count: int) -> Exclusions:
        """Exclude `items[r]` from row `r`."""
        return cls(np.arange(len(items)) << 32 | items, len(items), item_count)

    def add_pairs(self, row: Indices, item: Indices) -> Exclusions:
        keys = np.sort(np.concatenate([self.keys, row << 32 | item]))
        return Exclusions(keys, self.row_count, self.item_count)

    def take_rows(self, rows: Indices) -> Exclusions:
        """Return the distinct, ascending `rows`."""
        if len(rows) == self.row_count:
            return self
        starts = self.keys.searchsorted(rows << 32)
        row, index = expand_ranges(starts, self.keys.searchsorted((rows + 1) << 32) - starts)
        return Exclusions(row << 32 | self.keys[index] & ITEM_MASK, len(rows), self.item_count)

    def take_items(self, items: Indices) -> Exclusions:
        """Return the distinct, ascending columns `items`."""
        columns = np.full(self.item_count, -1)
        columns[items] = np.arange(len(items))
        column = columns[self.keys & ITEM_MASK]
        keys = (self.keys & ~ITEM_MASK | column)[column >= 0]
        return Exclusions(keys, self.row_count, len(items))

    def contains(self, row: Indices, item: Indices) -> Mask:
        return find_keys(self.keys, row << 32 | item) >= 0

    def count_pairs(self) -> Indices:
        """Return each row's number of keys."""
        return np.bincount(self.keys >> 32, minlength=self.row_count)
