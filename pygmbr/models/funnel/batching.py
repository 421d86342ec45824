"""Grouping histories and lists of similar length, which minimizes padding."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pygmbr.data.histories import UserHistories
from pygmbr.models.funnel.candidates import CandidateBatch
from pygmbr.ops.arrays import Floats, Indices
from pygmbr.ops.threads import map_in_threads

_BATCH_SIZE = 64
# Lists are reranked in blocks of this many item pairs, so that their kernels stay in the cache.
_CPU_KERNEL_ENTRIES, _GPU_KERNEL_ENTRIES = 1 << 18, 1 << 26


def split_by_length(lengths: Tensor) -> tuple[Tensor, ...]:
    """Return batches of indices with similar `lengths`."""
    return lengths.argsort(stable=True).split(_BATCH_SIZE) if len(lengths) else ()


def score_history_batches(
    score_batch: Callable[[UserHistories], tuple[Indices, Floats]], histories: UserHistories
) -> tuple[Indices, Floats]:
    """Return the items and scores of every history, padded with the item -1."""
    if 0 < len(histories) <= _BATCH_SIZE:
        return score_batch(histories)
    histories = histories.to("cpu")
    row_batches = split_by_length(histories.lengths)
    results = map_in_threads(lambda rows: score_batch(histories.take(rows)), row_batches)
    shape = len(histories), max((items.shape[1] for items, _ in results), default=0)
    items, scores = np.full(shape, -1), np.zeros(shape, np.float32)
    for rows, (batch_items, batch_scores) in zip(row_batches, results, strict=True):
        entries = rows.numpy(), slice(batch_items.shape[1])
        items[entries], scores[entries] = batch_items, batch_scores
    return items, scores


def rerank_lists(
    rerank_block: Callable[[CandidateBatch], Floats], batch: CandidateBatch, is_cpu: bool
) -> Floats:
    """The reranker is quadratic in the length, so each block is cut to its longest list."""
    is_valid = batch.is_valid.numpy()
    lengths = is_valid.shape[1] - is_valid[:, ::-1].argmax(1)
    remaining, scores = (-lengths).argsort(), np.zeros(is_valid.shape, np.float32)
    while len(remaining):
        length = int(lengths[remaining[0]])
        size = max(1, (_CPU_KERNEL_ENTRIES if is_cpu else _GPU_KERNEL_ENTRIES) // length**2)
        if size >= len(lengths) and length == is_valid.shape[1]:
            return rerank_block(batch)
        rows, remaining = remaining[:size], remaining[size:]
        index = torch.from_numpy(rows)
        block = CandidateBatch._make(x[:, :length].index_select(0, index) for x in batch)
        scores[rows, :length] = rerank_block(block)
    return scores
