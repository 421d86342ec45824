"""Behaviors and labels from 0/1 columns."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pygmbr.readers.events.behaviors import EventBehaviors
from pygmbr.readers.events.row_filter import InvalidValues, RowFilter


class FlagCollector:
    """Collects 0/1 columns. Each 1 is an event of that column's behavior.

    Args:
        columns: the batch column of each behavior.
        is_inferred: the user did not list the behaviors, so they are unordered, and those without
            events are omitted.
    """

    def __init__(self, columns: dict[str, str], is_inferred: bool = False) -> None:
        self.columns, self.is_inferred = columns, is_inferred
        self.chunks: list[NDArray[np.bool_]] = []
        self.invalid = InvalidValues()
        self.notes: list[str] = []
        self.is_ordered = not is_inferred

    def add_batch(self, batch: pa.RecordBatch, start: int) -> None:
        flags = np.zeros((len(batch), len(self.columns)), bool)
        for index, name in enumerate(self.columns.values()):
            # An invalid value counts as 1, so that its row is rejected and not dropped as all 0.
            flags[:, index] = batch[name].fill_null(True).to_numpy(zero_copy_only=False)
            self.invalid.add_column(batch, f"{name}_text", start)
        self.chunks.append(flags)

    def select_rows(self, row_filter: RowFilter) -> None:
        self.flags = np.concatenate(self.chunks)
        self.chunks.clear()
        row_filter.drop_rows("no_positive_flag", ~self.flags.any(axis=1))

    def validate_rows(self, row_filter: RowFilter) -> None:
        row_filter.reject_rows(
            self.invalid.get_rows(),
            lambda row: f"expected 0 or 1, found {self.invalid.format_value(row)}.",
        )

    def count_itemless_rows(self, row_filter: RowFilter) -> int:
        return 0

    def build_behaviors(self, is_kept: NDArray[np.bool_]) -> EventBehaviors:
        flags = self.flags & is_kept[:, None]
        is_used = flags.any(axis=0) | (not self.is_inferred)
        rows, codes = np.nonzero(flags[:, is_used])
        names = tuple(name for name, used in zip(self.columns, is_used, strict=True) if used)
        return EventBehaviors(names, rows, codes.astype(np.uint8))
