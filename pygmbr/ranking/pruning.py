"""Exact top-k of inner products that skips the items with short vectors.

By the Cauchy-Schwarz inequality, `<u, i> <= |u| |i|`. A list from the longest item vectors is thus
final if its last score exceeds that bound for all other items. The other queries rank every item.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pygmbr.ops.arrays import Floats, Indices, Mask
from pygmbr.ops.dense import compute_inner_products
from pygmbr.ranking.exclusions import Exclusions
from pygmbr.ranking.selection import Lists, create_empty_lists

type ScoreFunction = Callable[[Tensor], Tensor]
type RankFunction = Callable[[ScoreFunction, Exclusions, Mask | None, Indices, int], Lists]

# This many queries rank every item, which shows how many items the others need.
_PROBE_QUERY_COUNT = 128
MIN_QUERY_COUNT = 4 * _PROBE_QUERY_COUNT
# Selecting one entry of a list takes about as long as scoring this many items.
_ITEMS_PER_ENTRY = 50
# The costs are estimates, so a smaller saving is not worth a second pass.
_MAX_COST_FRACTION = 0.9
# Covers the rounding of float32 products and norms.
_BOUND_MARGIN = 1.001


class Factors(NamedTuple):
    """The score of query `q` and item `i` is `<user[users[q]], item[i]>`, in float32 on the CPU."""

    users: Tensor
    user: Tensor
    item: Tensor

    def compute_scores(self, rows: Tensor) -> Tensor:
        return compute_inner_products(self.user.index_select(0, self.users[rows]), self.item)


def rank_factors(
    rank_rows: RankFunction,
    factors: Factors,
    excluded: Exclusions,
    denied: Mask | None,
    rows: Indices,
    k: int,
) -> Lists:
    """Return what `rank_rows` does for `factors.compute_scores` and the other arguments."""
    items, scores = create_empty_lists(len(rows), k)
    query_norms = _BOUND_MARGIN * factors.user[factors.users[rows]].norm(dim=1).numpy()
    item_norms = factors.item.norm(dim=1).numpy()
    descending_norms = np.sort(item_norms)[::-1]

    def rank_all_items(mask: Mask) -> None:
        items[mask], scores[mask] = rank_rows(
            factors.compute_scores, excluded, denied, rows[mask], k
        )

    is_probe = np.zeros(len(rows), bool)
    is_probe[:: max(1, len(rows) // _PROBE_QUERY_COUNT)] = True
    rank_all_items(is_probe)
    is_pending = ~is_probe
    subset_size = _select_subset_size(
        descending_norms, scores[is_probe, -1], query_norms[is_probe], k
    )
    if subset_size:
        bound = descending_norms[subset_size]
        # In index order, so that ties go to the lower index.
        (subset,) = (item_norms > bound).nonzero()
        columns, scores[is_pending] = rank_rows(
            factors._replace(item=factors.item[subset]).compute_scores,
            excluded.take_items(subset),
            None if denied is None else denied[subset],
            rows[is_pending],
            k,
        )
        items[is_pending] = subset[columns]
        is_pending &= ~(scores[:, -1] > query_norms * bound)
    rank_all_items(is_pending)
    return items, scores


def _select_subset_size(
    descending_norms: Floats, last_scores: Floats, query_norms: Floats, k: int
) -> int:
    """Return the number of items that minimizes the probe's cost, or 0 if pruning saves little."""
    thresholds = last_scores / np.maximum(query_norms, np.finfo(np.float32).tiny)
    sizes = np.sort(np.searchsorted(-descending_norms, -thresholds, "right"))
    full_cost = len(descending_norms) + _ITEMS_PER_ENTRY * k
    failure_rates = 1 - np.arange(1, len(sizes) + 1) / len(sizes)
    costs = sizes + _ITEMS_PER_ENTRY * k + failure_rates * full_cost
    return int(sizes[costs.argmin()]) if costs.min() < _MAX_COST_FRACTION * full_cost else 0
