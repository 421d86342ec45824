"""`split=time`: two global cut-off times through all behaviors."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pygmbr.data.events import Events
from pygmbr.data.holdout import TargetPairs
from pygmbr.data.timestamps import Timestamp, format_timestamp, parse_timestamp
from pygmbr.errors import PygmbrError

# The share of target pairs before each cut-off.
_VALIDATION_QUANTILE, _TEST_QUANTILE = 0.8, 0.9
# An outlier user has more than this share of all pairs, and more than this multiple of the
# 90th percentile of pairs per user.
_OUTLIER_SHARE, _OUTLIER_FACTOR = 0.01, 5


def split_by_time(
    events: Events,
    pairs: TargetPairs,
    validation_start: Timestamp | None = None,
    test_start: Timestamp | None = None,
) -> tuple[Events, tuple[int, int]]:
    """Set `part` by two cut-offs, and return them too. Those not given divide `pairs` 8:1:1."""
    assert events.time is not None
    first, second = (
        None if value is None else parse_timestamp(value, f"dataset.{name}")
        for name, value in (("validation_start", validation_start), ("test_start", test_start))
    )
    is_outlier = _find_outlier_users(pairs.user)
    times = pairs.first_time[~is_outlier[pairs.user]]
    if first is None and second is not None:
        first = _choose_cutoff(times[times < second], _VALIDATION_QUANTILE / _TEST_QUANTILE)
    elif first is not None and second is None:
        second = _choose_cutoff(times[times >= first], 0.5)
    elif first is None:
        first, second = _choose_cutoffs(times)
    _check_cutoffs(pairs.first_time, first, second)
    assert first is not None and second is not None

    notes = [
        f"Validation starts at {format_timestamp(first)} and test at "
        f"{format_timestamp(second)} UTC (dataset.validation_start, dataset.test_start)."
    ]
    if is_outlier.any() and (validation_start is None or test_start is None):
        notes.append(
            f"The cut-offs ignore {is_outlier.sum():,} user(s) with far more target items "
            "than the others."
        )
    part = (events.time >= first).astype(np.int8) + (events.time >= second)
    return replace(events, part=part, notes=(*events.notes, *notes)), (first, second)


def drop_later_events(events: Events, test_end: Timestamp) -> Events:
    end = parse_timestamp(test_end, "dataset.test_end")
    assert events.time is not None
    is_kept = events.time < end
    if not is_kept.any():
        raise PygmbrError(f"No event is earlier than dataset.test_end={format_timestamp(end)}.")
    note = f"Dropped {(~is_kept).sum():,} events from {format_timestamp(end)} (dataset.test_end)."
    return replace(events, notes=(*events.notes, note)).take(is_kept).compact_ids()


def _find_outlier_users(user: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mask the users, such as bots, whose pairs alone could fill validation or test.

    Metrics are means over users, so such a period would be scored on almost nobody.
    """
    counts = np.bincount(user)
    limit = _OUTLIER_FACTOR * np.quantile(counts[counts > 0], 0.9)
    return counts > max(limit, _OUTLIER_SHARE * counts[counts <= limit].sum())


def _compute_shares(times: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the distinct times, and the share of `times` before each."""
    distinct, counts = np.unique(times, return_counts=True)
    return distinct, (np.cumsum(counts) - counts) / len(times)


def _choose_cutoff(times: NDArray[np.int64], quantile: float) -> int | None:
    """Return the cut-off nearest to `quantile` with times on both sides, if there is one."""
    distinct, shares = _compute_shares(times)
    return int(distinct[1:][np.abs(shares[1:] - quantile).argmin()]) if len(distinct) > 1 else None


def _choose_cutoffs(times: NDArray[np.int64]) -> tuple[int, int]:
    distinct, shares = _compute_shares(times)
    if len(distinct) < 3:
        raise PygmbrError(
            "split=time needs target pairs that first occur at three distinct times or more, "
            f"not {len(distinct)}. "
            "Use a longer log, another dataset.target, or split=leave_one_out."
        )
    # The optimum is each quantile's nearest index or, if the two coincide, a neighbor of it.
    nearest = {int(np.abs(shares - q).argmin()) for q in (_VALIDATION_QUANTILE, _TEST_QUANTILE)}
    candidates = {
        min(max(i + step, 1), len(distinct) - 1) for i in nearest for step in range(-1, 3)
    }
    _, first, second = min(
        (abs(shares[a] - _VALIDATION_QUANTILE) + abs(shares[b] - _TEST_QUANTILE), a, b)
        for a in candidates
        for b in candidates
        if a < b
    )
    return int(distinct[first]), int(distinct[second])


def _check_cutoffs(times: NDArray[np.int64], first: int | None, second: int | None) -> None:
    """Require a target pair in each part. None is a cut-off that could not be chosen."""
    if first is not None and second is not None:
        if first >= second:
            raise PygmbrError(
                f"dataset.validation_start ({format_timestamp(first)}) must be earlier than "
                f"dataset.test_start ({format_timestamp(second)})."
            )
        if times.min() < first and second <= times.max() and times[times >= first].min() < second:
            return
    cutoffs = " and ".join(
        f"dataset.{name}={format_timestamp(value)}"
        for name, value in (("validation_start", first), ("test_start", second))
        if value is not None
    )
    raise PygmbrError(
        f"With {cutoffs}, train, validation or test has no target pair. The pairs first occur "
        f"from {format_timestamp(times.min())} to {format_timestamp(times.max())} UTC."
    )
