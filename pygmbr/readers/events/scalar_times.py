"""Conversion of a few times, by the rules that `TimeCollector` and its query apply to a column."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from pygmbr.data.time_outliers import YEAR_1980
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.events.time_formats import (
    INVALID,
    SENTINEL,
    convert_datetime,
    convert_numbers,
    convert_spreadsheet_days,
    get_format_order,
    parse_date,
    split_datetime,
)

_MAX_TEXT_LENGTH = 100
_NULLABLE_TYPES = float, np.floating, date, np.datetime64
_ISO_PATTERN = re.compile(
    r"(?P<time>\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)?)?)"
    r"( (?P<zone>[A-Z]\w*(/[A-Z]\w*)+))?"
)
# A spreadsheet's `1.43E+09` has too few digits.
_NUMBER_PATTERN = re.compile(r"(?!.{0,11}E\+\d\d?$)[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?")


def is_missing_value(value: Any) -> bool:
    """Return whether `value` is None, NaN or NaT."""
    return value is None or (isinstance(value, _NULLABLE_TYPES) and bool(value != value))


def parse_times(values: Sequence[Any], options: ReaderOptions) -> NDArray[np.int64]:
    """Return microseconds: `SENTINEL` for a missing time, and `INVALID` for an unreadable one."""
    parsed = [_parse_value(value, options) for value in values]
    is_number = np.array([isinstance(value, float) for value in parsed])
    time = np.array([0 if isinstance(value, float) else value for value in parsed], np.int64)
    if is_number.any():
        numbers = convert_numbers(np.array([v for v in parsed if isinstance(v, float)]))
        if numbers.max() < YEAR_1980 and (days := convert_spreadsheet_days(numbers)) is not None:
            numbers = days
        time[is_number] = numbers
    return time


def _parse_value(value: Any, options: ReaderOptions) -> int | float:
    """Return microseconds as an int, or a number of unknown unit as a float."""
    if value is None or (text := str(value).strip()) in options.get_null_values():
        return SENTINEL
    if len(text) > _MAX_TEXT_LENGTH:
        return INVALID
    if options.date_format and (readings := parse_date(text, options.date_format)):
        return readings["ymd"]
    if _NUMBER_PATTERN.fullmatch(text):
        # Nanoseconds have too many digits for a float.
        number = float(text.replace(",", "."))
        is_nanoseconds = text.isdecimal() and 1e17 <= number < math.inf
        return float(int(text) // 1000) if is_nanoseconds else number
    if match := _ISO_PATTERN.fullmatch(text):
        with suppress(KeyError, OSError, OverflowError, ValueError):
            moment = datetime.fromisoformat(match["time"])
            zone = ZoneInfo(match["zone"]) if match["zone"] else None
            return convert_datetime(moment.replace(tzinfo=zone) if zone else moment)
    day, offset = split_datetime(text)
    readings = parse_date(day, options.date_format) or parse_date(day)
    order = options.date_order or get_format_order(options.date_format)
    midnights = {readings[order]} if order in readings else set(readings.values())
    return INVALID if offset == INVALID or len(midnights) != 1 else midnights.pop() + offset
