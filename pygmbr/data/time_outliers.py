"""Detection of sentinel and implausible timestamps. Times are Unix microseconds."""

from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

SECOND = 10**6
DAY = 86_400 * SECOND
YEAR_1980, YEAR_2200 = 3_652 * DAY, 84_006 * DAY

_YEAR_DAYS = 365
_MIN_ROW_COUNT = 100  # Fewer rows say little about the usual gap between events.

type TimeRange = tuple[int, int]


def find_outlier_times(
    time: NDArray[np.int64], reference_range: TimeRange | None = None
) -> NDArray[np.bool_]:
    """Return a mask of the timestamps that are sentinels or isolated from the rest of the log.

    Sentinels are times from the year 2200 on, and times before 1980 in a log of later ones.
    Isolated times are the last 1% of rows (at least one row) after a gap longer than the log's
    span, limited to between 180 days and 2 years; or the first 1% before a gap longer than both
    the span and 10 years. A sparse tail without such a gap is kept. A log that lies entirely
    before 1980 holds ordinals, which have no gap rule.

    Args:
        reference_range: the training log's first and last time, if `time` holds new events. They
            are then judged as its continuation, and future times past the gap are outliers
            however many they are.
    """
    is_outlier = _find_sentinels(time, reference_range)
    valid = time[~is_outlier] if is_outlier.any() else time
    if not len(valid) or max((valid.max(), *(reference_range or ()))) < YEAR_1980:
        return is_outlier
    first_day, last_day = _find_plausible_days(valid // DAY, reference_range)
    return is_outlier | (time < first_day * DAY) | (time >= (last_day + 1) * DAY)


def _find_sentinels(
    time: NDArray[np.int64], reference_range: TimeRange | None
) -> NDArray[np.bool_]:
    is_absurd = (time >= YEAR_2200) | (time <= -YEAR_2200)
    is_small = (time < YEAR_1980) & ~is_absurd
    if reference_range is not None:
        if reference_range[1] < YEAR_1980:
            return is_absurd
        return is_absurd | (is_small & (time < reference_range[0] - _YEAR_DAYS * DAY))
    is_large = ~is_small & ~is_absurd
    if not is_small.any() or not is_large.any():
        return is_absurd
    small = time[is_small]
    if time[is_large].min() - small.max() <= _YEAR_DAYS * DAY:
        return is_absurd
    is_ordinal = len(small) > is_large.sum() and len(np.unique(small)) > 2
    return is_absurd | (is_large if is_ordinal else is_small)


def _find_plausible_days(
    day: NDArray[np.int64], reference_range: TimeRange | None
) -> tuple[int, int]:
    """Return the first and last day that no large gap separates from the bulk of the rows."""
    rare_count = max(1, len(day) // 100)
    reference_days = [time // DAY for time in reference_range or ()]
    origin = min([int(day.min()), *reference_days])
    histogram = np.bincount(day - origin, minlength=max([origin, *reference_days]) - origin + 1)
    for reference_day in reference_days:
        histogram[reference_day - origin] += len(day) + 1
    days = np.flatnonzero(histogram) + origin
    counts = histogram[days - origin]
    count_through = np.cumsum(counts)
    count_from = count_through[-1] - count_through + counts
    bulk = days[(count_through > rare_count) & (count_from > rare_count)]
    if not len(bulk):
        return int(days[0]), int(days[-1])
    span, gaps = int(bulk[-1] - bulk[0]), np.diff(days)

    max_gap = min(max(span, 180), 2 * _YEAR_DAYS)
    if reference_range is None and len(day) < _MIN_ROW_COUNT:
        max_gap = 5 * _YEAR_DAYS
    is_late = (gaps > max_gap) & (count_from[1:] <= rare_count)
    is_early = (gaps > max(span, 10 * _YEAR_DAYS)) & (count_through[:-1] <= rare_count)
    if reference_days:
        today = int(datetime.now(UTC).timestamp()) * SECOND // DAY
        is_late |= (gaps > 180) & (days[1:] > max(today + 1, reference_days[1]))
    # One repeated default date, such as 2099-12-31, may be more frequent than 1%.
    is_default = (gaps > 10 * _YEAR_DAYS) & (len(days) > 2)
    is_late[-1:] |= is_default[-1:] & (2 * counts[-1] < len(day))
    is_early[:1] |= is_default[:1] & (2 * counts[0] < len(day))
    first_day = days[1:][is_early].max(initial=days[0])
    return int(first_day), int(days[:-1][is_late].min(initial=days[-1]))
