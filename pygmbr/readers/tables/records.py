"""Splitting delimited text into records with Python's `csv` module."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from pygmbr.readers.limits import MAX_LINE_BYTES
from pygmbr.readers.tables.header import Row

# Replaces a multi-character separator, which `csv` rejects. Decoded text never contains it.
_PLACEHOLDER = "\ud800"


def split_records(lines: Iterable[str], separator: str, strict: bool) -> Iterator[tuple[int, Row]]:
    """Yield each record's last line number and cells. A run of spaces is one separator."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    is_long = len(separator) > 1
    if is_long:
        lines = (line.replace(separator, _PLACEHOLDER) for line in lines)
    delimiter = _PLACEHOLDER if is_long else separator
    reader = csv.reader(
        lines, delimiter=delimiter, skipinitialspace=separator == " ", strict=strict
    )
    for cells in reader:
        yield (
            reader.line_num,
            [c.replace(_PLACEHOLDER, separator) for c in cells] if is_long else cells,
        )


def convert_backslash_quotes(line: str) -> str:
    r"""Rewrite the `\"` of a MySQL dump as the standard `""`."""
    return re.sub(r'\\[\\"]', lambda match: '""' if match[0] == '\\"' else match[0], line)


def iter_records(
    lines: Iterator[str], separator: str, skip_count: int, width: int
) -> Iterator[tuple[int, Row | None]]:
    r"""Yield each non-empty record's first line number and cells, or None for invalid quoting.

    A record that is invalid as standard CSV is parsed again with `\"` as an escaped quote. After a
    malformed record, parsing resumes at its second line: an open quote loses one line only.
    """
    buffer = _LineBuffer(islice(lines, skip_count, None))
    line_number = skip_count + 1
    records = split_records(buffer.iter_lines(), separator, strict=True)
    while True:
        cells = _read_record(records)
        if not buffer.consumed:
            return
        if cells is None or (len(cells) != width and '"' in buffer.consumed[0]):
            cells = _recover_record(buffer, cells, separator, width)
            records = split_records(buffer.iter_lines(), separator, strict=True)
        if cells is None or "".join(cells).strip(" \t"):
            yield line_number, cells
        line_number += len(buffer.consumed)
        buffer.consumed.clear()


def has_width(cells: Row, width: int) -> bool:
    """Return whether a record has `width` cells, ignoring empty trailing ones."""
    return len(cells) >= width and not "".join(cells[width:]).strip()


class _LineBuffer:
    """A line iterator that can rewind to the start of the current record."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.lines = lines
        self.pending: deque[str] = deque()
        self.consumed: list[str] = []

    def iter_lines(self) -> Iterator[str]:
        while line := self.pending.popleft() if self.pending else next(self.lines, ""):
            self.consumed.append(line)
            yield line

    def rewind(self, kept_count: int = 0) -> None:
        self.pending.extendleft(reversed(self.consumed[kept_count:]))
        del self.consumed[kept_count:]


def _read_record(records: Iterator[tuple[int, Row]]) -> Row | None:
    try:
        return next(records, (0, None))[1]
    except csv.Error:
        return None


def _recover_record(
    buffer: _LineBuffer, cells: Row | None, separator: str, width: int
) -> Row | None:
    if cells is not None and has_width(cells, width):
        return cells
    if any('\\"' in line for line in buffer.consumed):
        buffer.rewind()
        lines = map(convert_backslash_quotes, buffer.iter_lines())
        escaped = _read_record(split_records(lines, separator, strict=True))
        if escaped is not None and has_width(escaped, width):
            return escaped
    buffer.rewind(kept_count=1)
    return cells
