"""Paired comparison of two models on the same users."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import stdtrit

from pygmbr.errors import PygmbrError


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def compute_paired_interval(
    first: Sequence[pa.Table],
    second: Sequence[pa.Table],
    metric: str,
    comparisons: int = 1,
    confidence: float = 0.95,
) -> Interval:
    """Return the paired t confidence interval for the mean over users of `first - second`.

    It reflects the sampling of test users, not the variance between seeds.

    Args:
        first, second: each seed's `test_per_user.parquet`. A user's value is the mean over seeds.
        comparisons: the number of intervals that must hold jointly at `confidence` (Bonferroni).
    """
    first_values, second_values = _pair_user_values(first, second, metric)
    return compute_mean_interval(first_values - second_values, 1 - (1 - confidence) / comparisons)


def compute_lift_interval(
    first: Sequence[pa.Table], second: Sequence[pa.Table], metric: str, confidence: float = 0.95
) -> Interval | None:
    """Return Fieller's interval for `mean(first) / mean(second) - 1`, or None if it is unbounded.

    It excludes zero exactly if `compute_paired_interval` does.
    """
    values = np.stack(_pair_user_values(first, second, metric))
    user_count = values.shape[1]
    if user_count < 2:
        return None
    means, quantile = values.mean(1), _compute_t_quantile(confidence, user_count)
    # The interval is the set of ratios r with a r² - 2 b r + c ≤ 0.
    (c, b), (_, a) = np.outer(means, means) - quantile**2 * np.cov(values) / user_count
    if a <= 0:
        return None
    root = np.sqrt(max(b * b - a * c, 0))
    ratios = means[0] / means[1], (b - root) / a, (b + root) / a
    return Interval(*(float(ratio) - 1 for ratio in ratios))


def compute_mean_interval(difference: NDArray[np.float64], confidence: float = 0.95) -> Interval:
    """Return the t interval for the mean of per-user differences. NaN marks a user to skip."""
    difference = difference[~np.isnan(difference)]
    user_count = len(difference)
    mean = float(difference.sum()) / max(user_count, 1)
    if user_count < 2:
        return Interval(mean, -np.inf, np.inf)
    quantile = _compute_t_quantile(confidence, user_count)
    margin = float(quantile * difference.std(ddof=1) / np.sqrt(user_count))
    return Interval(mean, mean - margin, mean + margin)


def _compute_t_quantile(confidence: float, sample_size: int) -> float:
    # Importing `scipy.stats` would add a second to every run.
    return float(-stdtrit(sample_size - 1, (1 - confidence) / 2))


def _pair_user_values(
    first: Sequence[pa.Table], second: Sequence[pa.Table], metric: str
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each side's mean over seeds, with the users in the same order."""
    tables = [table.select(["user", metric]).sort_by("user") for table in (*first, *second)]
    if any(not table["user"].equals(tables[0]["user"]) for table in tables):
        raise PygmbrError("These runs were tested on different users, so they cannot be paired.")
    values = np.stack([table[metric].to_numpy() for table in tables])
    return values[: len(first)].mean(0), values[len(first) :].mean(0)
