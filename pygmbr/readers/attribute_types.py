"""Inferring the type of an item attribute from its text, so that every format gives one result.

A column is converted only if all its values convert, and in only one way. Otherwise it stays text,
which a filter refuses to compare with `<`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pygmbr.readers.events.time_formats import (
    DATE_ORDERS,
    INVALID,
    is_date_text,
    parse_date,
    split_datetimes,
)

# Missing in a column of numbers, booleans or times. In a column of text they are values.
_PLACEHOLDER_PATTERN = r"(?i)^(#?n/?a|nan|nat|null|none|-|\\N|#[a-z/0]+[!?])$"
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
# A leading zero marks a code, and more than 15 digits would be rounded.
_NUMBER_PATTERN = (
    r"^[-+]?((0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{group}'’\pZ]\d{{3}}){{1,4}})([{decimal}]\d+)?"
    r"|[{decimal}]\d+|[1-9]([{decimal}]\d+)?[eE][-+]\d\d)$"
)


def convert_column(texts: pa.Array, has_decimal_comma: bool = False) -> pa.Array:
    """Return trimmed text as booleans, numbers or times if possible, or else unchanged."""
    is_placeholder = pc.match_substring_regex(texts, _PLACEHOLDER_PATTERN)
    encoded = pc.dictionary_encode(pc.if_else(is_placeholder, None, texts))
    if not (values := encoded.dictionary):
        return texts
    converted = (
        _convert_booleans(values)
        or _convert_numbers(values, has_decimal_comma)
        or _convert_times(values)
    )
    return converted.take(encoded.indices) if converted else texts


def _convert_booleans(values: pa.Array) -> pa.Array | None:
    indices = pc.index_in(pc.utf8_lower(values), pa.array(_BOOLEANS, values.type))
    return None if indices.null_count else pa.array(_BOOLEANS.values()).take(indices)


def _convert_numbers(values: pa.Array, has_decimal_comma: bool) -> pa.Array | None:
    currencies = pc.extract_regex(values, r"(?P<symbol>\p{Sc})").drop_null()
    if len(currencies.field("symbol").unique()) > 1:
        return None
    values = pc.utf8_normalize(values, "NFKC")  # Full-width digits
    values = pc.replace_substring_regex(values, r"^−(.+)$|^\((.+)\)$|^(.+)-$", r"-\1\2\3")
    values = pc.replace_substring_regex(values, r"^(-?)\p{Sc}\pZ?|\pZ?\p{Sc}$", r"\1")
    readings = {}
    for decimal, group in (".,", ",."):
        pattern = _NUMBER_PATTERN.format(decimal=decimal, group=group)
        if pc.all(pc.match_substring_regex(values, pattern)).as_py():
            digits = pc.replace_substring_regex(values, rf"[{group}'’\pZ]", "")
            readings[decimal] = pc.replace_substring(digits, decimal, ".").cast(pa.float64())
    if len(readings) == 2 and not readings["."].equals(readings[","]):
        # Every value is like `1,299` or `1.299`. Only the file's own decimal mark is trusted.
        mark, other_mark = ",." if has_decimal_comma else ".,"
        is_ambiguous = pc.any(pc.match_substring(values, other_mark)).as_py()
        readings = {} if is_ambiguous else {mark: readings[mark]}
    if not readings:
        return None
    numbers = next(iter(readings.values())).to_numpy()
    is_integer = ((numbers == numbers.round()) & (abs(numbers) < 2**53)).all()
    return pa.array(numbers.astype(np.int64) if is_integer else numbers)


def _convert_times(values: pa.Array) -> pa.Array | None:
    if not is_date_text(values[0].as_py()):
        return None
    dates, offsets = split_datetimes(values)
    days = [parse_date(text) for text in dates.dictionary.to_pylist()]
    readings = {
        tuple(day[order] for day in days)
        for order in DATE_ORDERS
        if all(order in day for day in days)
    }
    if len(readings) != 1 or (offsets == INVALID).any():
        return None
    times = np.array(readings.pop())[dates.indices.to_numpy()] + offsets
    return pa.array(times, pa.timestamp("us", "UTC"))
