"""Dropping rows and counting them by reason. Rows are numbered across all tables of a log."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pygmbr.readers.errors import Location, ReadError, create_row_error

type Rows = NDArray[np.bool_] | NDArray[np.int64]

# The keys of `Events.dropped_rows`, with the text of their notes.
DROP_REASONS = {
    "unselected_behavior": "",  # The behavior collector names each behavior.
    "below_threshold": "below the lowest of the thresholds",
    "no_positive_flag": "with only 0 in the label or flag columns",
    "missing_user": "without a user",
    "missing_item": "without an item",
    "missing_time": "without a time",
    "outlier_time": "with a sentinel or implausible time",
    "malformed": "with a wrong field count, an open quote or an unparsable value",
}
_CODES = {reason: code for code, reason in enumerate(DROP_REASONS, 1)}


class RowFilter:
    """Records the first reason for which each row is dropped."""

    def __init__(
        self, row_count: int, skip_bad_rows: bool, locate_row: Callable[[int], Location]
    ) -> None:
        self.codes = np.zeros(row_count, np.int8)
        self.skip_bad_rows, self.locate_row = skip_bad_rows, locate_row

    def drop_rows(self, reason: str, rows: Rows) -> None:
        self.codes[self._select_kept(rows)] = _CODES[reason]

    def reject_rows(self, rows: Rows, reason: str | Callable[[int], str], remedy: str = "") -> None:
        """Raise for the first malformed row that is still kept, or drop all of them."""
        if len(kept := self._select_kept(rows)) and not self.skip_bad_rows:
            row = int(kept.min())
            text = reason if isinstance(reason, str) else reason(row)
            raise create_row_error(text, self.locate_row(row), remedy)
        self.codes[kept] = _CODES["malformed"]

    def create_error(self, row: int, reason: str, parameter: str, remedy: str) -> ReadError:
        """Return an error at a row that skipping would not resolve."""
        return ReadError(reason, self.locate_row(row), parameter=parameter, remedy=remedy)

    def get_mask(self, reason: str | None = None) -> NDArray[np.bool_]:
        """Return the mask of the rows dropped for `reason`, or of the kept rows."""
        return self.codes == (_CODES[reason] if reason else 0)

    def count_dropped_rows(self) -> dict[str, int]:
        counts = np.bincount(self.codes[self.codes > 0], minlength=len(_CODES) + 1)
        return {reason: int(counts[code]) for reason, code in _CODES.items()}

    def _select_kept(self, rows: Rows) -> NDArray[np.int64]:
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
        return indices[self.codes[indices] == 0]


class InvalidValues:
    """The values of a column that did not convert, with their rows."""

    def __init__(self) -> None:
        self._rows: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
        self._texts: list[pa.Array] = []

    def add_values(self, rows: NDArray[np.int64], texts: pa.Array) -> None:
        self._rows.append(rows)
        self._texts.append(texts.cast(pa.large_string()))

    def add_column(self, batch: pa.RecordBatch, name: str, start: int) -> None:
        """Add the non-null values of the column `name`, if the batch has it."""
        if name in batch.schema.names and batch[name].null_count < len(batch):
            self.add_values(start + find_valid_rows(batch[name]), batch[name].drop_null())

    def get_rows(self) -> NDArray[np.int64]:
        return np.concatenate(self._rows)

    def format_value(self, row: int) -> str:
        index = int(np.argmax(self.get_rows() == row))
        return repr(pa.chunked_array(self._texts)[index].as_py()[:60])


def find_valid_rows(column: pa.Array) -> NDArray[np.int64]:
    return np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))


def format_row_count(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def describe_dropped_rows(dropped_rows: dict[str, int], verb: str = "Left out") -> list[str]:
    return [
        f"{verb} {format_row_count(count)} {DROP_REASONS[reason]}."
        for reason, count in dropped_rows.items()
        if count and DROP_REASONS[reason]
    ]
