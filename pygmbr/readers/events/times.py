"""Collecting the time column. The day and month order is inferred once, from all dates."""

import re
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.data.time_outliers import YEAR_1980, find_outlier_times
from pygmbr.readers.events.options import DateOrder, ReaderOptions
from pygmbr.readers.events.row_filter import InvalidValues, RowFilter, find_valid_rows
from pygmbr.readers.events.time_formats import (
    DATE_ORDERS,
    INVALID,
    SENTINEL,
    convert_numbers,
    convert_spreadsheet_days,
    get_format_order,
    map_distinct,
    parse_date,
    split_datetimes,
)

_MISSING = INVALID + 1
# More distinct dates than 270 years have: the column holds something else, so parsing stops.
_MAX_INVALID_DATES = 100_000


class TimeCollector:
    """Converts each batch's times. Dates in text are resolved when all of them are known.

    Attributes:
        date_order: the order of day, month and year, if given or determined by the dates.
    """

    def __init__(self, options: ReaderOptions) -> None:
        self.options = options
        self.date_order = options.date_order
        self.chunks: list[NDArray[np.int64]] = []
        self.pending_dates: list[tuple[NDArray[np.int32], pa.DictionaryArray]] = []
        self.dates: dict[str, tuple[int, dict[str, int]]] = {}  # First row, and time by order.
        self.invalid = InvalidValues()
        self.invalid_date_count = 0
        self.has_numbers = False
        self.notes: list[str] = []

    def add_batch(self, batch: pa.RecordBatch, start: int) -> None:
        time = batch["time"].fill_null(_MISSING).to_numpy().copy()
        names = batch.schema.names
        if "time_number" in names and batch["time_number"].null_count < len(batch):
            numbers = batch["time_number"].to_numpy(zero_copy_only=False)
            if (is_number := ~np.isnan(numbers)).any():
                self.has_numbers = True
                time[is_number] = convert_numbers(numbers[is_number])
                rows = np.flatnonzero(time == INVALID)
                texts = pa.array([f"{number:.16g}" for number in numbers[rows]], pa.string())
                self.invalid.add_values(start + rows, texts)
        if "time_text" in names and batch["time_text"].null_count < len(batch):
            rows, texts = find_valid_rows(batch["time_text"]), batch["time_text"].drop_null()
            is_null = pc.is_in(texts, pa.array(self.options.get_null_values(), texts.type))
            if pc.any(is_null).as_py():
                is_present = ~is_null.to_numpy(zero_copy_only=False)
                rows, texts = rows[is_present], texts.filter(is_present)
            if len(rows):
                time[rows] = self._parse_texts(texts, start + rows)
        self.chunks.append(time)

    def build_times(self, row_filter: RowFilter) -> NDArray[np.int64]:
        """Return every row's time, and drop the rows whose time is missing or an outlier."""
        time = np.concatenate(self.chunks)
        self.chunks.clear()
        date_format = None if self.options.is_lenient else self.options.date_format
        row_filter.reject_rows(
            self.invalid.get_rows(),
            lambda row: f"cannot read the time {self.invalid.format_value(row)}.",
            f"It does not fit dataset.date_format={date_format}."
            if date_format
            else "Set dataset.date_format to a pattern such as '%d.%m.%Y %H:%M', "
            "or dataset.columns.time=none to ignore times.",
        )
        if self.dates:
            midnights = self._resolve_dates(row_filter)
            for rows, dates in self.pending_dates:
                time[rows] += map_distinct(dates, lambda text: midnights.get(text, 0))
        is_missing = time == _MISSING
        if self.options.is_lenient:  # The caller replaces these times and keeps their rows.
            time[is_missing] = SENTINEL
        else:
            row_filter.drop_rows("missing_time", is_missing)
        is_kept = row_filter.get_mask()
        kept = slice(None) if is_kept.all() else is_kept
        if self.has_numbers and is_kept.any() and time[kept].max() < YEAR_1980:
            time[kept] = self._convert_small_numbers(time[kept])
        if not self.options.is_lenient and (is_outlier := find_outlier_times(time[kept])).any():
            row_filter.drop_rows("outlier_time", np.flatnonzero(is_kept)[is_outlier])
        return time

    def _parse_texts(self, texts: pa.Array, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the offsets from midnight; `build_times` adds the dates."""
        dates, offset = split_datetimes(texts)
        indices = dates.indices.to_numpy()
        first_indices = np.unique(indices, return_index=True)[1]
        is_valid = np.zeros(len(dates.dictionary), bool)
        for index, text in enumerate(dates.dictionary.to_pylist()):
            if text not in self.dates and self.invalid_date_count < _MAX_INVALID_DATES:
                if readings := self._parse_date(text):
                    self.dates[text] = int(rows[first_indices[index]]), readings
                self.invalid_date_count += not readings
            is_valid[index] = text in self.dates
        invalid = np.flatnonzero(~is_valid[indices] | (offset == INVALID))
        self.invalid.add_values(rows[invalid], texts.take(invalid))
        offset[invalid] = 0
        self.pending_dates.append((rows.astype(np.int32), dates))
        return offset

    def _parse_date(self, text: str) -> dict[str, int]:
        readings = parse_date(text, self.options.date_format)
        return parse_date(text) if self.options.is_lenient and not readings else readings

    def _resolve_dates(self, row_filter: RowFilter) -> dict[str, int]:
        """Return each date's midnight under the one order that fits all dates."""
        orders = list(DATE_ORDERS)
        for text, (row, readings) in self.dates.items():
            if not (orders := [order for order in orders if order in readings]):
                reason = f"the date {text!r} has another day and month order than earlier rows."
                remedy = "Use one date format throughout."
                raise row_filter.create_error(row, reason, "dataset.date_format", remedy)
        if (preferred := self.date_order or get_format_order(self.options.date_format)) in orders:
            orders = [str(preferred)]
        elif len(orders) == 1:
            self.date_order = cast(DateOrder, orders[0])
        for text, (row, readings) in self.dates.items():
            if len({readings[order] for order in orders}) > 1:
                separator = re.findall(r"\D", text)[0]
                codes = {"d": "%d", "m": "%m", "y": "%Y" if re.search(r"\d{4}", text) else "%y"}
                formats = (separator.join(codes[letter] for letter in order) for order in orders)
                remedy = f"Set {' or '.join(f'dataset.date_format={f}' for f in formats)}."
                reason = f"the day and month order of {text!r} is ambiguous."
                raise row_filter.create_error(row, reason, "dataset.date_format", remedy)
        return {text: readings[orders[0]] for text, (_, readings) in self.dates.items()}

    def _convert_small_numbers(self, time: NDArray[np.int64]) -> NDArray[np.int64]:
        if (converted := convert_spreadsheet_days(time)) is not None:
            self.notes.append("The times were read as spreadsheet day numbers.")
            return converted
        self.notes.append("The times are too small to be Unix times: they only order the events.")
        return time
