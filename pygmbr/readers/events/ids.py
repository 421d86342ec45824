"""Collecting the user or item column."""

from concurrent.futures import Executor, Future

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.errors import ReadError
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.events.row_filter import InvalidValues, RowFilter
from pygmbr.readers.ids import find_rounded_ids, normalize_vocabulary

_NULL_LIKE = r"null|nan|none|nil|undefined|#?n/a|<na>|\\N|\(not set\)"
_PLACEHOLDER_PATTERN = rf"^(?i:{_NULL_LIKE}|na|unknown|anon(ymous)?|guest|-1?|\?|[0-]+)$"
_SUSPECT_PATTERNS = {
    rf"^(?i:{_NULL_LIKE})$": "may stand for a missing value",
    r"^\s|\s$": "has whitespace around it",
}


class IdCollector:
    """Encodes each batch of ids in the background while the next batch is read."""

    def __init__(self, role: str, options: ReaderOptions, pool: Executor) -> None:
        self.role, self.options, self.pool = role, options, pool
        self.chunks: list[Future[pa.DictionaryArray]] = []
        self.inexact = InvalidValues()

    def add_batch(self, batch: pa.RecordBatch, start: int) -> None:
        self.inexact.add_column(batch, f"{self.role}_text", start)
        if self.chunks:
            self.chunks[-1].result()  # Bounds the number of text batches in memory.
        self.chunks.append(self.pool.submit(pc.dictionary_encode, batch[self.role].fill_null("")))

    def encode_ids(self) -> tuple[Vocabulary, NDArray[np.int32]]:
        """Return the normalized vocabulary and every row's index, missing values included."""
        column = pa.chunked_array([chunk.result() for chunk in self.chunks])
        self.chunks.clear()
        return normalize_vocabulary(*Vocabulary.encode(column))

    def filter_rows(
        self, vocabulary: Vocabulary, indices: NDArray[np.int32], row_filter: RowFilter
    ) -> None:
        row_filter.reject_rows(
            self.inexact.get_rows(),
            lambda row: (
                f"the {self.role} {self.inexact.format_value(row)} is neither text nor an "
                "exact integer; a float may have lost digits. Store ids as text or integers."
            ),
        )
        if (is_rounded := find_rounded_ids(vocabulary)).any():
            row_filter.reject_rows(
                is_rounded[indices],
                lambda row: (
                    f"the {self.role} '{vocabulary.ids[indices[row]]}' has lost digits, "
                    "probably in a spreadsheet. Export ids as text."
                ),
            )
        null_values = self.options.get_null_values()
        if self.options.model_ids:  # The model may have been trained with `None` as an id.
            is_known = self.options.model_ids[self.role].lookup_indices(null_values) >= 0
            null_values = [
                text for text, known in zip(null_values, is_known, strict=True) if not known
            ]
        value_set = pa.array(null_values, pa.large_string())
        is_null = pc.is_in(pc.utf8_trim_whitespace(vocabulary.ids), value_set)
        if pc.any(is_null).as_py():
            row_filter.drop_rows(
                f"missing_{self.role}", is_null.to_numpy(zero_copy_only=False)[indices]
            )

    def check_ids(self, vocabulary: Vocabulary, indices: NDArray[np.int32]) -> list[str]:
        """Raise if a placeholder dominates the kept rows; return notes on suspect ids."""
        ids = vocabulary.ids
        patterns = "|".join([_PLACEHOLDER_PATTERN, *_SUSPECT_PATTERNS])
        suspects = ids.filter(pc.match_substring_regex(ids, patterns))
        if len(suspects) and self.options.null_values is None and not self.options.allow_absent:
            self._check_placeholder(ids, indices)
        return [
            f"The {self.role} {matches[0].as_py()!r} is kept as an id, but {doubt}."
            for pattern, doubt in _SUSPECT_PATTERNS.items()
            if (matches := suspects.filter(pc.match_substring_regex(suspects, pattern)))
        ]

    def _check_placeholder(self, ids: pa.Array, indices: NDArray[np.int32]) -> None:
        counts = np.bincount(indices)
        top = int(counts.argmax())
        count, counts[top] = counts[top], 0
        is_dominant = count > max(50, len(indices) // 10, 5 * int(counts.max())) and len(ids) > 1
        if is_dominant and pc.match_substring_regex(ids[top], _PLACEHOLDER_PATTERN).as_py():
            raise ReadError(
                f"The {self.role} '{ids[top]}' has {count / len(indices):.0%} of the events and "
                "looks like a placeholder.",
                parameter="dataset.null_values",
                remedy=f"Set 'dataset.null_values=[{ids[top]}]' to drop its rows, or "
                "'dataset.null_values=[]' to keep it.",
            )
