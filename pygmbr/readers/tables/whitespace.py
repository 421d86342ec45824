"""Text whose fields are separated by any mix of whitespace, commas, semicolons and pipes."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.tables.base import SAMPLE_ROWS
from pygmbr.readers.tables.header import MAX_TITLE_ROWS, Row, find_named_row, infer_header
from pygmbr.readers.tables.text import TextFile

_SEPARATORS = ',;|"\ufeff'


@dataclass(frozen=True)
class WhitespaceTable:
    """The fields and line numbers of the non-empty data lines, which may differ in length."""

    fields: pa.ListArray
    line_numbers: NDArray[np.int64]
    header: Row


def read_whitespace_table(file: TextFile, roles: tuple[str, ...]) -> WhitespaceTable:
    """Read a file whose header, if it has one, names the `roles`."""
    text = "".join(file.iter_chunks()).replace("\r\n", "\n").replace("\r", "\n")
    for character in _SEPARATORS:
        text = text.replace(character, " ")
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    lines = pc.utf8_trim_whitespace(lines)
    indices = np.flatnonzero(pc.binary_length(lines).to_numpy())
    rows = [_split_names(line) for line in lines.take(indices[:SAMPLE_ROWS]).to_pylist()]

    required = dict.fromkeys(roles)
    is_named = (find_named_row([row], required) == 0 for row in rows[:MAX_TITLE_ROWS])
    header_index = next((index for index, named in enumerate(is_named) if named), None)
    if header_index is None and rows:
        if (has_header := infer_header(rows, {}, default=False)) is None:
            raise ReadError(
                f"cannot tell whether {' '.join(rows[0])[:80]!r} is a header or data. "
                f"Remove the line, or add the header '{' '.join(roles)}' above it.",
                Location(str(file.path), int(indices[0]) + 1),
            )
        header_index = 0 if has_header else None
    header: Row = []
    if header_index is not None:
        header, body = rows[header_index], rows[header_index + 1 :]
        # Concatenated files repeat their header, and the first of them may have had none.
        is_data = pc.not_equal(lines, lines[indices[header_index]])
        is_data = is_data.to_numpy(zero_copy_only=False)[indices]
        for index, row in enumerate(rows[:header_index]):
            is_data[index] = len(row) == len(header) and infer_header([row, *body], {}) is False
        if body and not re.search(r"\w", "".join(body[0])):  # A rule under the header.
            is_data[header_index + 1] = False
        indices = indices[is_data]
    return WhitespaceTable(pc.utf8_split_whitespace(lines.take(indices)), indices + 1, header)


def _split_names(line: str) -> Row:
    """Split a line that may be a header: `# User ID Item ID` has two names."""
    return re.sub(r"(?i)(?<=[a-z]) (id|idx|index)\b", r"_\1", line.lstrip("# ") or line).split()
