"""Ranking a batch of queries in blocks, whatever their type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pygmbr.models.protocols import SparseScores
from pygmbr.ops.arrays import Indices, Mask
from pygmbr.ops.threads import map_in_threads
from pygmbr.ops.top_k import get_block_size
from pygmbr.ranking.exclusions import Exclusions
from pygmbr.ranking.group_cap import GroupCap, apply_group_cap
from pygmbr.ranking.pruning import MIN_QUERY_COUNT, Factors, rank_factors
from pygmbr.ranking.selection import (
    ItemPrior,
    Lists,
    TopK,
    create_empty_lists,
    fill_lists,
    select_candidates,
    select_dense,
)

_SPARSE_BLOCK_ENTRIES = 1 << 20
_MAX_SPARSE_BLOCK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Route:
    """The queries of a batch that share a score function.

    Attributes:
        mask: selects them.
        score: takes their indices in the batch, ascending and on the CPU.
        prior: completes their sparse lists.
        factors: those of `score`, if it is an inner product on the CPU.
    """

    mask: Mask
    score: Callable[[Tensor], Tensor | SparseScores]
    prior: ItemPrior | None
    factors: Factors | None = None


def rank_queries(
    routes: Sequence[Route],
    excluded: Exclusions,
    k: int,
    denied: Tensor | None,
    cap: GroupCap | None,
) -> TopK:
    """Return one list per row of `excluded`, on the CPU. A query without a route has no items."""
    k, denied_mask = (
        min(k, excluded.item_count),
        None if denied is None else denied.numpy(force=True),
    )
    items, scores = create_empty_lists(excluded.row_count, k)
    for route in routes:
        if len(rows := route.mask.nonzero()[0]):
            rank_rows = partial(_rank_route, route, excluded, denied_mask)
            if cap is None:
                items[rows], scores[rows] = rank_rows(rows, k)
            else:
                items[rows], scores[rows] = apply_group_cap(
                    rank_rows, rows, k, cap, excluded.item_count
                )
    return torch.from_numpy(items), torch.from_numpy(scores)


def _rank_route(
    route: Route, excluded: Exclusions, denied: Mask | None, rows: Indices, k: int
) -> Lists:
    if route.factors is not None and len(rows) >= MIN_QUERY_COUNT:
        return rank_factors(_rank_in_threads, route.factors, excluded, denied, rows, k)
    return _rank_rows(route.prior, route.score, excluded, denied, rows, k)


def _rank_in_threads(
    score: Callable[[Tensor], Tensor],
    excluded: Exclusions,
    denied: Mask | None,
    rows: Indices,
    k: int,
) -> Lists:
    """Selection is partly in NumPy, which torch's own threads would leave serial."""
    rank_part = torch.no_grad()(partial(_rank_rows, None, score, excluded, denied, k=k))
    items, scores = zip(
        *map_in_threads(rank_part, np.array_split(rows, torch.get_num_threads())), strict=True
    )
    return np.concatenate(items), np.concatenate(scores)


def _rank_rows(
    prior: ItemPrior | None,
    score: Callable[[Tensor], Tensor | SparseScores],
    excluded: Exclusions,
    denied: Mask | None,
    rows: Indices,
    k: int,
) -> Lists:
    items, scores = create_empty_lists(len(rows), k)
    # Only the first block reveals the type and the device of the scores.
    start, block_size = 0, get_block_size(excluded.item_count, is_cpu=True)
    while start < len(rows):
        block = slice(start, start + block_size)
        start += block_size
        block_scores = score(torch.from_numpy(rows[block]))
        block_excluded = excluded.take_rows(rows[block])
        if isinstance(block_scores, SparseScores):
            width = block_scores.items.shape[1]
            block_size = min(_SPARSE_BLOCK_ENTRIES // (width + k) + 1, _MAX_SPARSE_BLOCK_ROWS)
            lists = select_candidates(block_scores, k, block_excluded, denied)
            if prior:
                fill_lists(lists, prior, block_excluded, denied)
        else:
            block_size = get_block_size(excluded.item_count, block_scores.is_cpu)
            lists = select_dense(block_scores, k, block_excluded, denied)
        items[block], scores[block] = lists
        # Free it before the next allocation, which then reuses the memory without page faults.
        del block_scores
    return items, scores
