"""The command line's `users`, `allow` and `deny`: a list, one id, or a file of ids."""

import os
import re
from contextlib import closing
from pathlib import Path

import pyarrow.compute as pc

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.column_names import match_columns, match_name
from pygmbr.readers.errors import Location, ReadError, wrap_io_errors
from pygmbr.readers.ids import count_known_ids, find_known_ids
from pygmbr.readers.tables import Query, TableOptions, connect_database, open_file
from pygmbr.readers.tables.base import SAMPLE_ROWS, cast_to_id, cast_to_text
from pygmbr.readers.tables.dialect import infer_separator, split_sample
from pygmbr.readers.tables.header import MAX_TITLE_ROWS, Row, find_named_row
from pygmbr.readers.tables.records import split_records
from pygmbr.readers.tables.sources import detect_format
from pygmbr.readers.tables.text import TextFile

_PATH_PATTERN = re.compile(r"(?i)^$|[/\\,*]|\.(txt|[ct]sv|parquet|jsonl?|xlsx?|lst|list|dat|gz)$")
_COMMENT_PATTERN = re.compile(r"# |```|sep=|\s*$")
_TOKEN_SEPARATOR = re.compile(r"""[\s,;|'"`\[\]]+""")


def read_id_list(
    value: str | list[str] | None, parameter: str, role: str, vocabulary: Vocabulary
) -> list[str] | None:
    """Return the ids that an option names, as written.

    Args:
        role: `user` or `item`.
        vocabulary: the model's ids of that role. They identify the id column of a file without a
            header, and tell a single id from a mistyped path.
    """
    if not isinstance(value, str):
        return value
    path = os.path.expanduser(value)  # noqa: PTH111 (Path raises on an unknown `~name`)
    if not os.path.exists(path):  # noqa: PTH110 (Path raises on a name that is too long)
        # An unknown user gets the popularity ranking, but an unknown item would filter nothing.
        may_be_new = role == "user" and not _PATH_PATTERN.search(value)
        if may_be_new or count_known_ids([value], vocabulary):
            return [value]
        raise ReadError(
            f"{parameter}: No file at '{value}', and the model has no such {role}. "
            f"For ids, write '{parameter}=[a,b]'.",
            parameter=parameter,
        )
    try:
        with wrap_io_errors(path):
            return _read_file(Path(path), role, vocabulary)
    except ReadError as error:
        remedy = "Save the file as UTF-8." if error.parameter == "dataset.encoding" else ""
        raise ReadError(error.reason, error.location, parameter=parameter, remedy=remedy) from error


def find_id_column(names: list[str], role: str, source: str) -> int:
    """Return the index of the only column, or of the one with a standard name for `role`."""
    indices = [0] if len(names) == 1 else match_columns(role, names) or match_name(names, "id")
    if len(indices) != 1:
        raise ReadError(
            f"cannot tell which column holds the {role}s: {', '.join(names[:20])}. "
            f"Name it '{role}' in a header, or remove the other columns.",
            Location(source),
        )
    return indices[0]


def _read_file(path: Path, role: str, vocabulary: Vocabulary) -> list[str]:
    options = TableOptions(required_roles=(role,))
    if detect_format(path, options.encoding) == "delimited":
        lines = list(TextFile(path, options.encoding).iter_lines())
        separator = infer_separator(lines[:SAMPLE_ROWS], {role: None})
        rows = split_sample(lines[:SAMPLE_ROWS], separator)[1]
        for choice in (None, "id"):
            index = find_named_row(rows, {role: choice})
            if index is not None and len(rows[index]) > 1:
                above = [cell for row in rows[:index] for cell in row]
                if not count_known_ids(above, vocabulary):
                    options = TableOptions({role: choice}, (role,), separator)
                    break
        else:
            return _read_lines(lines, separator, role, vocabulary, str(path))
    return _read_column(path, role, options)


def _read_column(path: Path, role: str, options: TableOptions) -> list[str]:
    """Read the id column of a table that has column names."""
    with connect_database() as database:
        if (table := open_file(database, path, options)) is None:
            return []
        with closing(table):
            index = find_id_column(table.columns, role, table.name)
            column = f"c{index}", table.types[index]
            query = Query((f"SELECT {cast_to_id(*column)}, {cast_to_text(*column)}",), [index])
            rows = [
                row
                for batch in table.read_batches(query)
                for row in zip(batch[0].to_pylist(), batch[1].to_pylist(), strict=True)
            ]
            for row, (text, written) in enumerate(rows):
                if not (text or "").strip():
                    found = repr(written) if written else "an empty value"
                    reason = f"expected the {role} as text or an exact integer, found {found}."
                    raise ReadError(reason, table.locate_row(row))
    return [text for text, _ in rows]


def _read_lines(
    lines: list[str], separator: str, role: str, vocabulary: Vocabulary, source: str
) -> list[str]:
    """Read one id per line. Of several columns, the ids are the one that has known ids."""
    numbered = [(n, line.strip("\ufeff\r\n")) for n, line in enumerate(lines, 1)]
    numbered = [(n, line) for n, line in numbered if line.replace(separator.strip(" "), "").strip()]
    # A known id may itself contain the separator or quotes, as a title does.
    is_known = find_known_ids([line for _, line in numbered], vocabulary)
    rows = [
        [line] if known else _split_line(line, separator)
        for (_, line), known in zip(numbered, is_known, strict=True)
    ]
    start = _count_header_rows(rows, role, vocabulary)
    numbered, rows = numbered[start:], rows[start:]

    wide_rows = [row for row in rows if len(row) > 1]
    width = max(map(len, wide_rows), default=0)
    columns = [
        index
        for index in range(width)
        if count_known_ids((row[index] for row in wide_rows if len(row) > index), vocabulary)
    ]
    is_table = len(wide_rows) == len(rows) > 0
    if len(columns) > 1 or (is_table and not columns and not _has_free_text(vocabulary)):
        raise ReadError(
            f"cannot tell which column holds the {role}s. "
            f"Write one {role} per line, or add a header that names the column '{role}'.",
            Location(source),
        )
    ids = [
        row[0] if len(row) == 1 else row[columns[0]] if columns and len(row) > columns[0] else line
        for (_, line), row in zip(numbered, rows, strict=True)
    ]
    if not _has_free_text(vocabulary):
        for index in (~find_known_ids(ids, vocabulary)).nonzero()[0]:
            tokens = _TOKEN_SEPARATOR.split(ids[index])
            if len(tokens) > 1 and count_known_ids(tokens, vocabulary):
                raise ReadError(
                    f"{ids[index][:60]!r} contains a known {role} among other text. "
                    f"Write one {role} per line.",
                    Location(source, numbered[index][0]),
                )
    is_comment = (_COMMENT_PATTERN.match(t) and not count_known_ids([t], vocabulary) for t in ids)
    return [text for text, comment in zip(ids, is_comment, strict=True) if not comment]


def _split_line(line: str, separator: str) -> Row:
    ((_, cells),) = split_records([line.strip(" ")], separator, strict=False)
    while len(cells) > 1 and not cells[-1].strip():
        cells.pop()
    return cells


def _count_header_rows(rows: list[Row], role: str, vocabulary: Vocabulary) -> int:
    """Return the number of title and header rows. They never contain a known id."""
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if count_known_ids(row, vocabulary):
            break
        if any(find_named_row([row], {role: choice}) == 0 for choice in (None, "id")):
            return index + 1
    # Any other first row stays: the caller reports it as an unknown id, which it may be.
    return 0


def _has_free_text(vocabulary: Vocabulary) -> bool:
    """Return whether ids contain spaces or commas, so that an unknown line may be one id."""
    return bool(pc.any(pc.match_substring_regex(vocabulary.ids, "[ ,]")).as_py())
