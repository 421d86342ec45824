"""Top-k lists from dense or sparse scores, under exclusions and an item filter."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pygmbr.errors import PygmbrError
from pygmbr.models.protocols import SparseScores
from pygmbr.ops.arrays import (
    ITEM_MASK,
    Floats,
    Indices,
    Mask,
    expand_ranges,
)
from pygmbr.ops.top_k import NAN_SCORES_MESSAGE, select_top_k, sort_entries
from pygmbr.ranking.exclusions import Exclusions

TopK = tuple[Tensor, Tensor]
"""`(n, k)` items and scores, best first. A short list ends in item -1 with score -inf."""
Lists = tuple[Indices, Floats]
"""`TopK` in NumPy."""

_PREFIX_GROWTH_FACTOR = 16


@dataclass(frozen=True, eq=False)
class ItemPrior:
    """Item scores that are the same for every query, and are therefore sorted only once."""

    scores: Floats
    order: Indices

    @classmethod
    def from_scores(cls, scores: Tensor) -> ItemPrior:
        scores = scores.float().cpu()
        return cls(scores.numpy(), scores.argsort(descending=True, stable=True).numpy())

    def list_allowed_items(self, denied: Mask | None, min_count: int) -> Indices:
        """Return the best items that are not denied: `min_count` or more, if there are as many."""
        if denied is None:
            return self.order
        length = min_count
        while True:
            length *= _PREFIX_GROWTH_FACTOR
            prefix = self.order[:length]
            allowed = prefix[~denied[prefix]]
            if len(allowed) >= min_count or length >= len(self.order):
                return allowed


def create_empty_lists(row_count: int, k: int) -> Lists:
    return np.full((row_count, k), -1), np.full((row_count, k), -math.inf, dtype=np.float32)


def select_dense(block: Tensor, k: int, excluded: Exclusions, denied: Mask | None) -> Lists:
    """Return the top `k` columns of `block`, which is overwritten. `excluded` has its rows."""
    row_count, item_count = block.shape
    keys = excluded.keys[excluded.keys & ITEM_MASK < item_count]
    block[torch.from_numpy(keys >> 32), torch.from_numpy(keys & ITEM_MASK)] = -math.inf
    if denied is not None:
        mask = torch.from_numpy(denied[:item_count]).to(block.device)
        block[:, : len(denied)].masked_fill_(mask, -math.inf)
        block[:, len(denied) :] = -math.inf
    (items, scores), width = create_empty_lists(row_count, k), min(k, item_count)
    items[:, :width], scores[:, :width] = select_top_k(block, width)
    items[scores == -math.inf] = -1
    return items, scores


def select_candidates(
    candidates: SparseScores, k: int, excluded: Exclusions, denied: Mask | None
) -> Lists:
    """Return the top `k` candidates. `excluded` has one row per row of `candidates`."""
    padded_items = candidates.items.numpy(force=True)
    row, column = (padded_items >= 0).nonzero()
    item = padded_items[row, column]
    score = candidates.scores.float().numpy(force=True)[row, column]
    if np.isnan(score).any():
        raise PygmbrError(NAN_SCORES_MESSAGE)
    is_removed = excluded.contains(row, item)
    if denied is not None:
        is_removed |= (item >= len(denied)) | denied.take(item, mode="clip")
    is_kept = ~is_removed
    return sort_entries(row[is_kept], item[is_kept], score[is_kept], len(padded_items), k)


def fill_lists(lists: Lists, prior: ItemPrior, excluded: Exclusions, denied: Mask | None) -> None:
    """Complete short lists in place with the best eligible items of `prior`."""
    items, scores = lists
    k, is_listed = items.shape[1], items >= 0
    if is_listed.all():
        return
    listed_counts = is_listed.sum(1)
    # A prefix of this length has enough items that are neither excluded nor listed.
    lengths = (k + excluded.count_pairs()) * (listed_counts < k)
    order = prior.list_allowed_items(denied, lengths.max())
    row, index = expand_ranges(0, np.minimum(lengths, len(order)))
    item = order[index]
    is_eligible = ~excluded.add_pairs(is_listed.nonzero()[0], items[is_listed]).contains(row, item)
    row, item = row[is_eligible], item[is_eligible]
    _, column = expand_ranges(listed_counts, np.bincount(row, minlength=len(items)))
    is_needed = column < k
    row, column, item = row[is_needed], column[is_needed], item[is_needed]
    items[row, column], scores[row, column] = item, prior.scores[item]
    # The fallback's scale is not the model's, and scores must not increase along a list.
    np.minimum.accumulate(scores, 1, out=scores)
