"""Conversion to and from the time format of `Events`: microseconds since 1970 in UTC."""

from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pygmbr.errors import PygmbrError

TimeUnit = Literal["s", "ms", "us", "ns"]
Timestamp = str | date | np.datetime64 | float

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# The year 5138. A larger Unix time is in the next finer unit, where it is after 1973.
_MAX_SECONDS = 10**11
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def convert_to_microseconds(
    values: NDArray[Any], parameter: str, unit: TimeUnit | None = None
) -> NDArray[np.int64]:
    """Convert `datetime64` values or Unix times, whose magnitude gives the default `unit`."""
    if values.dtype.kind not in "iufM" or not np.isfinite(values).all():
        raise PygmbrError(f"{parameter} must hold Unix times or datetimes, with no missing value.")
    if values.dtype.kind == "M":
        return values.astype("M8[us]").astype(np.int64)
    magnitude = np.abs(values.astype(np.float64))
    if unit is None:
        median = np.median(magnitude)
        ticks = next((n for n in _TICKS_PER_SECOND.values() if median < n * _MAX_SECONDS), 10**9)
    else:
        ticks = _TICKS_PER_SECOND[unit]
    if magnitude.max() >= ticks * _MAX_SECONDS:
        raise PygmbrError(f"{parameter} holds {magnitude.max():g}, which is out of range.")
    if values.dtype.kind == "f":
        return np.rint(values.astype(np.float64) * (10**6 / ticks)).astype(np.int64)
    integers = values.astype(np.int64)
    return integers * (10**6 // ticks) if ticks <= 10**6 else integers // (ticks // 10**6)


def parse_timestamp(value: Timestamp, parameter: str) -> int:
    """Convert an ISO 8601 text, a date or a Unix time. Without an offset, it is in UTC."""
    if isinstance(value, int | float | np.number | np.datetime64) and not isinstance(value, bool):
        return int(convert_to_microseconds(np.array([value]), parameter)[0])
    try:
        parsed = datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise PygmbrError(
            f"{parameter} must be an ISO 8601 time, such as 2025-04-01 or 2025-04-01T18:30, "
            f"or a Unix time, not {value!r}."
        ) from None
    return (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def format_timestamp(microseconds: int | np.integer) -> str:
    """Return ISO 8601 text in UTC, with a fraction of a second only if there is one."""
    return str(np.datetime64(int(microseconds), "us")).removesuffix(".000000")
