"""Parsers of date and time formats. Times are microseconds since 1970 in UTC."""

import re
import statistics
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.data.time_outliers import SECOND, YEAR_2200

INVALID = np.iinfo(np.int64).min
SENTINEL = YEAR_2200  # A value that `find_outlier_times` always reports.
DATE_ORDERS = ("dmy", "mdy", "ymd")

_DATETIME_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?(?P<date>.*?)"
    r"(?:(?:[T:_]|,? +(?:at )?)(?P<clock>\d\d?:\d\d(?::\d\d)?|\d{6})(?:[.,](?P<fraction>\d+))?"
    "[ \u202f]*"
    r"(?P<meridiem>[ap]\.?m\.?)? *(?P<zone>[a-z+-].*)?)?$"
)
# BST, CST and IST are omitted because each denotes several zones.
_ZONE_HOURS = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONE_HOURS |= {"JST": 9, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_DAYS = range(36_526, 55_000)  # The years 2000 to 2050.
_SPREADSHEET_EPOCH_DAY = 25_569


def split_datetimes(texts: pa.Array) -> tuple[pa.DictionaryArray, NDArray[np.int64]]:
    """Return each text's date part, and its UTC offset from that date's midnight or `INVALID`."""
    matches = pc.extract_regex(texts, _DATETIME_PATTERN)
    parts = {f.name: pc.struct_field(matches, f.name).fill_null("") for f in matches.type}
    space = pa.scalar(" ", texts.type)
    clock = map_distinct(
        pc.binary_join_element_wise(parts["clock"], parts["meridiem"], space), _parse_clock
    )
    zone = map_distinct(parts["zone"], _parse_zone)
    microseconds = pc.utf8_slice_codeunits(pc.utf8_rpad(parts["fraction"], 6, "0"), 0, 6)
    offset = (clock - zone) * SECOND + microseconds.cast(pa.int64()).to_numpy()
    offset[(clock == INVALID) | (zone == INVALID)] = INVALID
    return pc.dictionary_encode(parts["date"]), offset


def split_datetime(text: str) -> tuple[str, int]:
    """`split_datetimes` for one text."""
    if (match := re.match(_DATETIME_PATTERN, text, re.ASCII)) is None:
        return text, INVALID
    parts = match.groupdict("")
    clock, zone = _parse_clock(f"{parts['clock']} {parts['meridiem']}"), _parse_zone(parts["zone"])
    offset = (clock - zone) * SECOND + int(parts["fraction"].ljust(6, "0")[:6])
    return parts["date"], INVALID if INVALID in (clock, zone) else offset


def get_format_order(date_format: str | None) -> str:
    """Return `dmy` for `%d/%m/%Y %H:%M`."""
    return "".join(re.findall(r"%-?([dmYy])", date_format or "")).lower()


def parse_date(text: str, date_format: str | None = None) -> dict[str, int]:
    """Return the time under each of `DATE_ORDERS` that yields a valid date."""
    if re.fullmatch(r"0+\D0+\D0+", text):  # MySQL's zero date
        return dict.fromkeys(DATE_ORDERS, SENTINEL)
    text, patterns = (text, {"any": date_format}) if date_format else _list_patterns(text)
    readings = {}
    for order, pattern in patterns.items():
        try:
            moment = datetime.strptime(text, pattern)
        except ValueError, re.error:
            continue
        readings[order] = convert_datetime(moment)
    return dict.fromkeys(DATE_ORDERS, readings["any"]) if "any" in readings else readings


def convert_datetime(moment: datetime) -> int:
    """A time without a zone is in UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def convert_numbers(numbers: NDArray[np.float64]) -> NDArray[np.int64]:
    """Read numbers as dates such as 20190616 if most are, or else as Unix times of any unit."""
    median = statistics.median(numbers[:: len(numbers) // 1000 + 1].tolist())
    for digit_count in (8, 10, 12, 14):
        # Unix seconds have ten digits too, and start with 20 only from the year 2033.
        if (20 if digit_count == 10 else 19) <= median / 10 ** (digit_count - 2) < 21:
            time = _convert_digits(numbers, digit_count)
            if (time != INVALID).mean() >= 0.5:
                return np.where((numbers <= 0) | (numbers == 10**digit_count - 1), SENTINEL, time)
    numbers = numbers.clip(-1e12, 1e18)
    time = np.rint(numbers * np.where(numbers < 1e11, 1e6, np.where(numbers < 1e14, 1e3, 1)))
    return np.where(np.abs(time) < YEAR_2200, time, SENTINEL).astype(np.int64)


def convert_spreadsheet_days(time: NDArray[np.int64]) -> NDArray[np.int64] | None:
    """Reinterpret numbers that were read as seconds, if all are spreadsheet day numbers."""
    if any(int(bound) // SECOND not in _SPREADSHEET_DAYS for bound in (time.min(), time.max())):
        return None
    return np.rint((time / SECOND - _SPREADSHEET_EPOCH_DAY) * 86_400).astype(np.int64) * SECOND


def is_date_text(text: str) -> bool:
    """Return whether `text` is a date with separators, and not a version or a code."""
    match = re.match(_DATETIME_PATTERN, text[:60])
    if match is None or not re.search(r"\d\D+\d", text):
        return False
    is_distinctive = match["clock"] or re.search(r"(19|20)\d\d|/|[a-zA-Z]{3}", match["date"])
    return bool(is_distinctive and parse_date(match["date"]))


def is_timestamp_number(text: str) -> bool:
    """Return whether `text` is a date such as 20190616, or a Unix time from 2001 to 2033."""
    if re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", text) and parse_date(text[:8]):
        return True
    return bool(re.fullmatch(r"1\d{9}(\d{3}){0,3}(\.\d+)?", text))


def map_distinct(values: pa.Array, convert: Callable[..., int]) -> NDArray[np.int64]:
    """Apply `convert` to every value, calling it once per distinct value."""
    encoded = pc.dictionary_encode(values)
    converted = np.array([convert(value) for value in encoded.dictionary.to_pylist()], np.int64)
    return converted[encoded.indices.to_numpy()]


def _list_patterns(text: str) -> tuple[str, dict[str, str]]:
    """Return a date with single spaces between its fields, and the strptime pattern per order."""
    cleaned = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[年月日]|(?<=\d)t(?=\d)", " ", text.lower())
    words = re.findall(r"\d+|[^\W\d]+", cleaned)
    spaced = " ".join(words)
    if re.fullmatch(r"\d{8}", spaced):
        return spaced, {"any": "%Y%m%d"}
    if re.fullmatch(r"\d{4} \d\d? \d\d?", spaced):
        return spaced, {"any": "%Y %m %d"}
    if re.fullmatch(r"\d{4} \d\d \d\d \d\d?", spaced):
        return spaced, {"any": "%Y %m %d %H"}
    if re.fullmatch(r"\d\d? \d\d? \d{4} \d\d?", spaced):
        return spaced, {"dmy": "%d %m %Y %H", "mdy": "%m %d %Y %H"}
    if re.fullmatch(r"\d\d? \d\d? \d\d", spaced):
        patterns = {"dmy": "%d %m %y", "mdy": "%m %d %y"}
        may_start_with_year = "." not in text and len(words[0]) == 2
        return spaced, patterns | ({"ymd": "%y %m %d"} if may_start_with_year else {})
    if (
        len(words) == 3
        and (name := re.search(r"\b[a-z]{3,9}\b", spaced))
        and name[0][:3] in _MONTHS
    ):
        # Converted to a number, because strptime's month names depend on the locale.
        words.remove(name[0])
        spaced = " ".join([str(_MONTHS.index(name[0][:3]) + 1), *sorted(words, key=len)])
        return spaced, {"any": "%m %d %Y" if re.search(r"\d{4}", spaced) else "%m %d %y"}
    return spaced, {"dmy": "%d %m %Y", "mdy": "%m %d %Y"}


def _convert_digits(numbers: NDArray[np.float64], digit_count: int) -> NDArray[np.int64]:
    is_valid = (numbers >= 10 ** (digit_count - 1)) & (numbers < 10**digit_count)
    is_valid &= numbers == np.floor(numbers)
    padded = np.where(is_valid, numbers, 0).astype(np.int64) * 10 ** (14 - digit_count)
    dates, clocks = np.divmod(padded, 10**6)
    day = map_distinct(pa.array(dates), lambda date: parse_date(str(date)).get("ymd", INVALID))
    seconds = map_distinct(pa.array(clocks), lambda clock: _parse_clock(f"{clock:06} "))
    return np.where((day == INVALID) | (seconds == INVALID), INVALID, day + seconds * SECOND)


def _parse_clock(text: str) -> int:
    """Return the seconds since midnight of `<clock> <am, pm or nothing>`."""
    clock, meridiem = text.lower().split(" ")
    hour, minute, second = [*map(int, re.findall(r"\d\d?", clock)), 0, 0, 0][:3]
    if hour > (12 if meridiem else 23) or minute > 59 or second > 60:
        return INVALID
    if meridiem:
        hour = hour % 12 + 12 * meridiem.startswith("p")
    return hour * 3600 + minute * 60 + second


def _parse_zone(zone: str) -> int:
    """Return a zone's UTC offset in seconds."""
    pattern = r"(?:UTC|GMT)? ?([+-])(1[0-4]|0?\d):?([0-5]\d)?( [A-Z]+| \(.*\))?"
    if offset := re.fullmatch(pattern, zone):
        return int(f"{offset[1]}1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)
    return _ZONE_HOURS[zone.upper()] * 3600 if zone.upper() in _ZONE_HOURS else INVALID
