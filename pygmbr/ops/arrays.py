"""Index arithmetic and sorting in NumPy.

A query consists of hundreds of tiny operations, and each takes several times as long in torch.
NumPy's vectorized sort is faster on large arrays too.
"""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

ITEM_MASK = (1 << 32) - 1
"""Selects the item of a key `row << 32 | item`."""

# Below this length, the additional operations cost more than the faster sort saves.
_MIN_PACKED_LENGTH = 2048
# Up to this many possible values per key, a lookup table is faster than sorting.
_MAX_TABLE_RATIO = 16


def expand_ranges(starts: Indices | int, lengths: Indices) -> tuple[Indices, Indices]:
    """For each element of the concatenated ranges, return its range's index and its value."""
    row = np.arange(len(lengths)).repeat(lengths)
    return row, np.arange(len(row)) + (starts - lengths.cumsum() + lengths).repeat(lengths)


def find_keys(sorted_keys: NDArray[np.integer], keys: NDArray[np.integer]) -> Indices:
    """Return an index of each key in `sorted_keys`, or -1."""
    if not len(sorted_keys):
        return np.full(keys.shape, -1)
    index = sorted_keys.searchsorted(keys)
    index[sorted_keys.take(index, mode="clip") != keys] = -1
    return index


def mark_members(keys: NDArray[np.integer], members: NDArray[np.integer]) -> Mask:
    """`np.isin` for widely spread keys, on which it is many times slower than this."""
    return find_keys(np.sort(members), keys) >= 0


def mark_group_starts(*columns: NDArray) -> Mask:
    """Mark the first entry, and each that differs from the previous one in any of `columns`."""
    is_start = np.zeros(len(columns[0]), dtype=bool)
    is_start[:1] = True
    for column in columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def argsort_keys(keys: Indices) -> Indices:
    """A stable `argsort`. The vectorized `sort` is faster, so indices are packed into the keys."""
    if len(keys) >= _MIN_PACKED_LENGTH:
        shift, low = len(keys).bit_length(), int(keys.min())
        if (int(keys.max()) - low).bit_length() + shift < 64:
            packed = keys - low
            packed <<= shift
            packed += np.arange(len(keys))
            packed.sort()
            packed &= (1 << shift) - 1
            return packed
    return keys.argsort(kind="stable")


def find_unique_pairs(row: Indices, item: Indices) -> tuple[Indices, Indices, Indices]:
    """Return the distinct (row, item) pairs in ascending order, and each input's index in them."""
    # Narrow keys sort faster.
    shift = int(item.max(initial=0)).bit_length()
    keys, inverse = _find_unique_keys(row << shift | item)
    return keys >> shift, keys & (1 << shift) - 1, inverse


def encode_rank_keys(scores: Floats, items: Indices) -> Indices:
    """Return integers that order by descending score, and then by item."""
    # Adding zero converts -0 to 0.
    keys = np.left_shift(~_flip_negative_bits((scores + 0).view(np.int32)), 32, dtype=np.int64)
    keys |= items
    return keys


def decode_rank_keys(keys: Indices) -> tuple[Indices, Floats]:
    """Return the items and scores of `encode_rank_keys`."""
    return keys & ITEM_MASK, _flip_negative_bits(~(keys >> 32).astype(np.int32)).view(np.float32)


def _find_unique_keys(keys: Indices) -> tuple[Indices, Indices]:
    if (key_limit := int(keys.max(initial=0)) + 1) <= _MAX_TABLE_RATIO * len(keys):
        is_present, index = np.zeros(key_limit, bool), np.empty(key_limit, np.int32)
        is_present[keys] = True
        (unique_keys,) = is_present.nonzero()
        index[unique_keys] = np.arange(len(unique_keys))
        return unique_keys, index[keys].astype(np.int64)
    order = argsort_keys(keys)
    sorted_keys = keys[order]
    is_start, inverse = mark_group_starts(sorted_keys), np.empty_like(order)
    inverse[order] = is_start.cumsum() - 1
    return sorted_keys[is_start], inverse


def _flip_negative_bits(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """Map float32 bits to integers of the same order. The map is its own inverse."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
