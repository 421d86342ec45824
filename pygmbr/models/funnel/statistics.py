"""Per-item statistics. Their cost is linear in the pairs, apart from sorting the times."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from pygmbr.models.funnel.config import FeatureConfig
from pygmbr.models.funnel.item_graphs import ItemGraph
from pygmbr.models.funnel.pairs import PairTable, sum_groups
from pygmbr.ops.arrays import Floats, Indices

# In microseconds.
_WEEK = 7 * 24 * 60 * 60 * 10**6
# The number of preceding users whose time span measures how sparse a log is. With Poisson
# arrivals, a gap exceeds that span with probability 2^-32.
_WINDOW_USER_COUNT = 32
# Counts decay by `1/e` per this fraction of all pairs that are later.
_TREND_FRACTIONS, _ACTIVITY_FRACTIONS = (0.02, 0.2), (0.005, 0.05, 0.5)


class ItemStatistics(NamedTuple):
    features: Floats
    """`(items + 1, features)`. The last row is that of an item without events."""
    popular_items: Indices
    """The items that retrieval scores for every query, ascending."""
    popular_column: Indices
    """`(items + 1,)`: each item's index in `popular_items`, or -1."""
    popular_priors: Floats
    """`(channels, popular items)`: measures of popularity, each with the maximum 1."""
    reference_time: Indices
    """The time from which ages are measured, with no dimensions."""


def compute_item_statistics(
    table: PairTable, cosine_graph: ItemGraph, config: FeatureConfig
) -> ItemStatistics:
    item, is_target, neighbors = table.item, table.stage_mask[:, -1], cosine_graph.to_scipy()
    row_count = neighbors.shape[0]
    degree = np.bincount(item, minlength=row_count).astype(np.float32)
    columns, popularity = _compute_degree_features(table, neighbors, degree)
    recency, reference_time = None, 0
    if table.time is not None:
        recency = _compute_later_fractions(table.time)
        target_recency = _compute_later_fractions(table.time[is_target])
        trends = [
            sum_groups(np.exp(values / -fraction), items, row_count)
            for values, items in ((recency, item), (target_recency, item[is_target]))
            for fraction in _TREND_FRACTIONS
        ]
        columns += [np.log1p(trend) for trend in trends]
        popularity = trends[-1]
        starts = (table.lengths.cumsum() - table.lengths)[table.lengths > 0]
        reference_time = estimate_reference_time(np.maximum.reduceat(table.time, starts))
    columns.append(np.log1p(neighbors @ np.ones_like(degree)))
    priors = [np.sqrt(popularity)]
    if config.extended:
        activity_columns, activity_priors = _compute_activity_features(
            table, recency, row_count, config
        )
        columns, priors = columns + activity_columns, priors + activity_priors

    (seen_items,) = degree.nonzero()
    features = np.empty((row_count, len(columns)), np.float32)
    for index, column in enumerate(columns):
        features[:, index] = _standardize_column(column, degree, seen_items)
    order = (-_normalize_rows(np.stack(priors)).sum(0)[seen_items]).argsort(stable=True)
    popular_items = np.sort(seen_items[order[: config.popular_item_count]])
    popular_column = np.full(row_count, -1)
    popular_column[popular_items] = np.arange(len(popular_items))
    popular_priors = _normalize_rows(np.stack([prior[popular_items] for prior in priors]))
    return ItemStatistics(
        features, popular_items, popular_column, popular_priors, np.array(reference_time)
    )


def estimate_reference_time(latest_times: Indices) -> int:
    """Return the maximum of the users' `latest_times`, ignoring outliers in the future.

    The latest `n` users are outliers if they are a minority and the gap before them exceeds `n`
    tolerances. The tolerance is the time span of the users before the gap, and at least a week.
    A quantile would also be robust, but would differ from the maximum on logs without outliers.
    """
    times = np.sort(latest_times)[::-1]
    count = np.arange(1, (len(times) + 1) // 2)
    window_start = times.take(count + _WINDOW_USER_COUNT, mode="clip")
    tolerance = np.maximum(times[count] - window_start, _WEEK)
    outlier_counts = count[(times[count - 1] - times[count]) // count > tolerance]
    return int(times[outlier_counts.max(initial=0)])


def _compute_degree_features(
    table: PairTable, neighbors: sp.csr_array, degree: Floats
) -> tuple[list[Floats], Floats]:
    """Return the logarithms of the degrees and conversion rates, and the target degree."""
    user, item, is_target = table.row, table.item, table.stage_mask[:, -1]

    def compute_shrunk_mean(values: Floats) -> Floats:
        return sum_groups(values - values.mean(), item, len(degree)) / (degree + 3)

    def count_indices(indices: Indices, length: int = len(degree)) -> Floats:
        return np.bincount(indices, minlength=length).astype(np.float32)

    target_degree = count_indices(item[is_target])
    user_activity = np.log1p(table.lengths).astype(np.float32)[user]
    columns = [np.log1p(degree), np.log1p(target_degree), compute_shrunk_mean(user_activity)]
    for is_visited in table.stage_mask.T[:-1]:
        visited, converted = np.flatnonzero(is_visited), np.flatnonzero(is_visited & is_target)
        visitors, conversions = count_indices(item[visited]), count_indices(item[converted])
        rate = (len(converted) + 1) / (len(visited) + 1)
        # The item's expected conversions, if each visitor converted at their own mean rate.
        user_rate = count_indices(user[converted], len(table.user)) + 10 * rate
        user_rate /= count_indices(user[visited], len(table.user)) + 10
        expected = sum_groups(user_rate[user[visited]], item[visited], len(degree))
        columns += [
            np.log1p(visitors),
            np.log((conversions + 1) / (visitors + 1 / rate)),
            np.log((conversions + 3) / (expected + 3)),
            np.log((neighbors @ conversions + rate) / (neighbors @ visitors + 1)),
        ]
    if table.rating is not None:
        columns.append(compute_shrunk_mean(table.rating))
    return columns, target_degree


def _compute_activity_features(
    table: PairTable, recency: Floats | None, row_count: int, config: FeatureConfig
) -> tuple[list[Floats], list[Floats]]:
    """Return (features, priors) from repeats, the item's age, and counts damped per user.

    Metrics weight users equally, so these counts give a very active user less weight per item.
    """
    item, stage_mask, schema = table.item, table.stage_mask, config.schema
    sum_by_item, columns = partial(sum_groups, group_count=row_count), []
    for is_counted in (schema.stage >= 0, schema.stage == schema.stage_count - 1):
        counts = np.einsum("pb,b->p", table.counts, is_counted.astype(np.float32))
        repeated = np.flatnonzero(counts > 1)
        repeats = sum_by_item(np.log(counts[repeated]), item[repeated])
        columns.append(repeats / (np.bincount(item[counts > 0], minlength=row_count) + 3))
    if recency is not None:
        for reduction, initial in ((np.minimum, np.inf), (np.maximum, -np.inf)):
            extreme = np.full(row_count, initial, np.float32)
            reduction.at(extreme, item, recency)
            columns.append(np.log(np.where(extreme == initial, 0, extreme + 1e-3) + 1e-4))
    fractions = (math.inf,) if recency is None else _ACTIVITY_FRACTIONS
    damping = 1 / np.sqrt(table.lengths[table.row], dtype=np.float32)
    # The bound avoids subnormal numbers, which are slow.
    weights = [
        damping if recency is None else damping * np.exp(np.maximum(recency / -fraction, -30))
        for fraction in fractions
    ]
    later, target = np.flatnonzero(stage_mask[:, -2:].any(1)), np.flatnonzero(stage_mask[:, -1])
    subsets: list[slice | Indices] = [slice(None), later, target]
    activity = [[sum_by_item(w[subset], item[subset]) for w in weights] for subset in subsets]
    columns += [np.log(counts + 0.1) for by_fraction in activity for counts in by_fraction]
    return columns, activity[0][-2:] + activity[-1][-2:]


def _compute_later_fractions(time: Indices) -> Floats:
    """Return the fraction of `time` that is later than each entry.

    It depends only on the order of the timestamps, so outliers do not change its scale.
    """
    _, group, counts = np.unique(time, return_inverse=True, return_counts=True)
    return ((len(time) - counts.cumsum()) / max(len(time), 1)).astype(np.float32)[group]


def _normalize_rows(matrix: Floats) -> Floats:
    return matrix / matrix.max(1, keepdims=True, initial=1e-6)


def _standardize_column(column: Floats, degree: Floats, seen_items: Indices) -> Floats:
    """Standardize over the pairs, so that masking does not change the scale of a feature."""
    # Items without events would be outliers, so they are limited to the range of the others.
    seen = column[seen_items]
    column, weight = column.clip(seen.min(), seen.max()), degree / degree.sum()
    column -= (weight * column).sum()
    return column / max(math.sqrt((weight * column**2).sum()), 1e-3)
