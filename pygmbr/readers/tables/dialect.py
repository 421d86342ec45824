"""The separator, title and header of a delimited file, inferred from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from pygmbr.readers.column_names import ColumnMapping
from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.tables.base import SAMPLE_ROWS, TableOptions
from pygmbr.readers.tables.header import (
    MAX_TITLE_ROWS,
    Row,
    count_title_rows,
    find_named_row,
    infer_header,
)
from pygmbr.readers.tables.records import convert_backslash_quotes, split_records
from pygmbr.readers.tables.text import TextFile

_SEPARATORS = ("\t", ";", ",", "|")
_SEPARATOR_NAMES = {
    "\\t": "\t",
    "tab": "\t",
    "space": " ",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
}


@dataclass(frozen=True)
class CsvDialect:
    """The layout of one delimited file.

    Attributes:
        skip_count: the number of lines above the first data row.
        is_regular: whether line terminators are uniform and the skipped lines are validly quoted.
            DuckDB miscounts skipped lines otherwise.
        sample: the first data rows.
    """

    separator: str
    skip_count: int
    columns: Row
    has_header: bool
    title: str
    is_regular: bool
    sample: list[Row]


def parse_separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    text = _SEPARATOR_NAMES.get(str(separator).lower(), str(separator))
    if not 1 <= len(text.encode()) <= 4 or set(text) & set('"\r\n'):
        raise ReadError(
            f"dataset.separator must be up to four characters, such as ';' or '::', or one of "
            f"{', '.join(_SEPARATOR_NAMES)}; got {separator!r}.",
            parameter="dataset.separator",
        )
    return text


def infer_dialect(file: TextFile, options: TableOptions) -> CsvDialect:
    lines = list(islice(file.iter_lines(), SAMPLE_ROWS))
    required = {role: options.columns.get(role) for role in options.required_roles}
    separator = options.separator
    if separator is None or (
        options.is_lenient and _measure_fit(lines, separator, required)[2] < 2
    ):
        separator = infer_separator(lines, required)
    line_numbers, rows = split_sample(lines, separator)
    width = _find_modal_width(rows)[1]

    start = None
    if options.header is not False or options.is_lenient:
        start = find_named_row(rows, required)
    if start is None and options.is_lenient:
        start = find_named_row(rows, dict.fromkeys(required))
    has_header = True if start is not None else options.header
    if start is None:
        if width < len(required):
            raise ReadError(
                f"found only one column ({rows[-1][0][:60] if rows else ''!r}).",
                Location(str(file.path)),
                parameter="dataset.separator",
                remedy="Set dataset.separator, for example to space or ::",
            )
        start = count_title_rows(rows, width)
    if has_header is None:
        has_header = infer_header(
            rows[start:], options.columns, False if options.is_lenient else None
        )
    if has_header is None and any(isinstance(choice, int) for choice in options.columns.values()):
        raise ReadError(
            f"cannot tell whether {separator.join(rows[start])[:80]!r} is a header or an event.",
            Location(str(file.path), line_numbers[start]),
            parameter="dataset.header",
            remedy="Set dataset.header=true or dataset.header=false.",
        )
    # Without column indices, an ambiguous row ends in an error that lists it as the columns.
    has_header = has_header is not False

    columns = rows[start]
    while has_header and not columns[-1].strip() and len(columns) > max(width, len(required)):
        columns = columns[:-1]
    if not has_header:  # A short first row is malformed; it does not define the width.
        columns = next(row for row in rows[start:] if len(row) == width)
    header_row = rows[start] if has_header else None
    skip_count = [0, *line_numbers][start + has_header]
    terminators = {line[len(line.rstrip("\r\n")) :] for line in lines} - {""}
    valid_quoting = re.compile(rf'(?:[^"]++|(?:"[^"]*+")++(?=[\r\n]|{re.escape(separator)}))*+')
    return CsvDialect(
        separator,
        skip_count,
        columns,
        has_header,
        title=" ".join(rows[0]).strip() if start else "",
        is_regular=len(terminators) <= 1 and all(map(valid_quoting.fullmatch, lines[:skip_count])),
        sample=[row for row in rows[start:] if len(row) >= len(columns) and row != header_row],
    )


def infer_separator(lines: list[str], required: ColumnMapping) -> str:
    """Return the separator that yields a header with the `required` roles, or the evenest rows."""
    best = max(_SEPARATORS, key=lambda separator: _measure_fit(lines, separator, required))
    padded = (best, f"{best} ", f" {best} ")
    # In `1,"a, b", c` the padded separator gives the right width but splits the quoted value.
    opening_quote = re.compile(rf'{re.escape(best)}"[^\s{re.escape(best)}]')
    stop = -1 if any(map(opening_quote.search, lines)) else None
    return max(padded, key=lambda separator: _measure_fit(lines, separator, required)[:stop])


def split_sample(lines: list[str], separator: str) -> tuple[list[int], list[Row]]:
    """Return the last line number and the cells of each non-empty record, tolerating errors."""
    # With `\"` left in, a record would swallow the following lines.
    converted = (
        line if line.count('"') % 2 == 0 else convert_backslash_quotes(line) for line in lines
    )
    records = [
        r for r in split_records(converted, separator, strict=False) if "".join(r[1]).strip()
    ]
    return [line_number for line_number, _ in records], [cells for _, cells in records]


def _measure_fit(
    lines: list[str], separator: str, required: ColumnMapping
) -> tuple[bool, int, int, int]:
    rows = split_sample(lines, separator)[1]
    row_count, width = _find_modal_width(rows)
    is_named = find_named_row(rows, required) is not None
    # Of ',' and ', ', the longer wins if it splits the rows equally well.
    return is_named, row_count * (width > 1), width, len(separator)


def _find_modal_width(rows: list[Row]) -> tuple[int, int]:
    """Return how many rows have the most frequent cell count, and that count."""
    widths = Counter(map(len, rows))
    if len(rows) - widths[1] > min(widths[1], MAX_TITLE_ROWS) // 4:  # A long title, a short table.
        del widths[1]
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
