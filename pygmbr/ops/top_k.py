"""Blocked top-k selection. Ties go to the lower index."""

import numpy as np
import torch
from torch import Tensor

from pygmbr.errors import PygmbrError
from pygmbr.ops.arrays import Floats, Indices, decode_rank_keys, encode_rank_keys, expand_ranges

NAN_SCORES_MESSAGE = "Scores contain NaN. Train the model with a lower trainer.lr."

# Scores per block: 16 MiB, so that a block is still in the cache when it is searched.
_BLOCK_SCORES = 1 << 22
_GPU_BLOCK_SCORES = 1 << 27
# With fewer rows, reading the item matrix costs more than the product.
_MIN_BLOCK_USERS = 64
_PADDING_KEY = np.iinfo(np.int64).max


def get_block_size(item_count: int, is_cpu: bool) -> int:
    """Return the number of rows of dense scores to compute at a time."""
    max_scores = _BLOCK_SCORES if is_cpu else _GPU_BLOCK_SCORES
    return max(_MIN_BLOCK_USERS, max_scores // item_count)


def select_top_k(block: Tensor, k: int) -> tuple[Indices, Floats]:
    """Each row's `k` largest entries as (columns, values); ties go to the lower column.

    `Vocabulary` makes the order of item indices independent of the input order.
    `amax` is many times faster than `topk`, so the columns are grouped into chunks. The `k`-th
    largest of the chunks' maxima is a threshold that few entries besides the result reach.
    """
    block, (row_count, column_count) = block.detach().float(), block.shape
    chunk_size = 1 if column_count <= 64 * k else 32 if column_count < 4096 * k else 128
    end = column_count - column_count % chunk_size
    chunks, remainder = block[:, :end].unflatten(1, (-1, chunk_size)), block[:, end:]
    maxima = chunks.amax(2)
    if maxima.amax().isnan() or remainder.isnan().any():
        raise PygmbrError(NAN_SCORES_MESSAGE)
    row, chunk, threshold = _select_chunks(maxima, k)
    values = chunks[torch.from_numpy(row), torch.from_numpy(chunk)].numpy(force=True)
    # The remainder counts as one more chunk of every row.
    last_chunks = np.full((row_count, chunk_size), np.nan, np.float32)
    last_chunks[:, : column_count - end] = remainder.numpy(force=True)
    values = np.concatenate([values, last_chunks])
    row = np.concatenate([row, np.arange(row_count)])
    start = np.concatenate([chunk * chunk_size, np.full(row_count, end)])
    index, offset = np.divmod(np.flatnonzero(values >= threshold[row]), chunk_size)
    order = row[index].argsort(stable=True)
    index, offset = index[order], offset[order]
    return sort_entries(row[index], start[index] + offset, values[index, offset], row_count, k)


def sort_entries(
    row: Indices, column: Indices, value: Floats, row_count: int, k: int
) -> tuple[Indices, Floats]:
    """Return each row's `k` best entries, padded with -1 and minus infinity. `row` is ascending."""
    counts = np.bincount(row, minlength=row_count)
    keys = np.full((row_count, counts.max(initial=k)), _PADDING_KEY)
    keys[expand_ranges(0, counts)] = encode_rank_keys(value, column)
    keys.sort()
    keys = keys[:, :k]
    (columns, values), is_padding = decode_rank_keys(keys), keys == _PADDING_KEY
    columns[is_padding], values[is_padding] = -1, -np.inf
    return columns, values


def _select_chunks(maxima: Tensor, k: int) -> tuple[Indices, Indices, Floats]:
    """Return the (row, chunk) pairs that may hold the result, and each row's threshold."""
    if maxima.is_cpu:
        # NumPy's selection is vectorized, unlike torch's.
        threshold = torch.from_numpy(np.partition(maxima.numpy(), -k)[:, -k, None].copy())
    else:
        threshold = maxima.topk(k).values[:, -1:]
    is_selected = (maxima >= threshold).numpy(force=True)
    if np.count_nonzero(is_selected) > k * len(maxima):
        # Ties go to the lower column, so `k` chunks at the threshold are enough.
        (rows,) = (is_selected.sum(1) > 2 * k).nonzero()
        is_tied = (maxima[rows] == threshold[rows]).numpy(force=True)
        is_selected[rows] &= ~is_tied | (is_tied.cumsum(1) <= k)
    return *np.divmod(np.flatnonzero(is_selected), maxima.shape[1]), threshold.numpy(force=True)
