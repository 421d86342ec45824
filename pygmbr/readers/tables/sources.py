"""From a path, a glob or a data frame to its tables."""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from glob import iglob
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb

from pygmbr.readers.column_names import match_columns, match_name
from pygmbr.readers.errors import Location, ReadError, wrap_io_errors
from pygmbr.readers.limits import MAX_BYTES, MAX_FILES
from pygmbr.readers.tables.base import Table, TableOptions
from pygmbr.readers.tables.delimited import DelimitedTable
from pygmbr.readers.tables.derived import add_derived_columns
from pygmbr.readers.tables.json_lines import JsonTable
from pygmbr.readers.tables.text import TextFile
from pygmbr.readers.tables.typed import TypedTable

_UNSUPPORTED_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class FileList(list[Path]):
    """The files of one source, in reading order."""


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike | None)


def open_tables(
    database: duckdb.DuckDBPyConnection, source: Any, options: TableOptions
) -> Generator[Table]:
    """Yield the data frame, or each non-empty file of a `FileList`, with its derived columns."""
    if not isinstance(source, FileList):
        with wrap_io_errors("the data frame"):
            frame = add_derived_columns(
                TypedTable.from_frame(database, source), options.columns, {}
            )
        yield frame
        return
    for path, constants in zip(source, _extract_path_columns(source, options), strict=True):
        with wrap_io_errors(path):
            if (table := open_file(database, path, options)) is not None:
                with closing(table):
                    yield add_derived_columns(table, options.columns, constants)


def open_file(
    database: duckdb.DuckDBPyConnection, path: Path, options: TableOptions
) -> Table | None:
    """Open a file in the format that its content shows. Return None if it is empty."""
    match detect_format(path, options.encoding):
        case "parquet":
            return TypedTable.from_parquet(database, path)
        case "json" | "json_lines" as layout:
            file = TextFile(path, options.encoding)
            return JsonTable(database, file, layout == "json", options.skip_bad_rows)
        case "delimited":
            return DelimitedTable(database, TextFile(path, options.encoding), options)
    return None


def detect_format(path: Path, encoding: str) -> str:
    """Return `parquet`, `json`, `json_lines`, `delimited` or `empty`."""
    with path.open("rb") as binary:
        magic = binary.read(4)
    if magic in _UNSUPPORTED_FORMATS:
        reason = f"the file is {_UNSUPPORTED_FORMATS[magic]}. Convert it to CSV, JSON or Parquet."
        raise ReadError(reason, Location(str(path)))
    if magic == b"PAR1":
        return "parquet"
    file = TextFile(path, encoding)
    prefix = file.read_prefix().lstrip()
    if re.match(r'(\[\s*)?\{\s*["}]', prefix):
        return "json" if prefix[0] == "[" else "json_lines"
    if re.fullmatch(r"\[\s*\]\s*", prefix):
        return "empty"
    has_content = re.compile(r'[^\s,;|"]').search
    return (
        "delimited" if has_content(prefix) or any(map(has_content, file.iter_chunks())) else "empty"
    )


def find_files(source: str | os.PathLike[str] | None, parameter: str = "dataset.path") -> FileList:
    """Return the files of a path, directory or glob. An existing path is never a glob."""
    remedy = f"Set {parameter} to a file, a directory or a glob."
    if not (pattern := os.fspath(source or "")):
        raise ReadError("No path was given.", parameter=parameter, remedy=remedy)
    pattern = os.path.expanduser(pattern)  # noqa: PTH111 (Path raises on an unknown `~name`)
    exists = os.path.exists(pattern)  # noqa: PTH110 (Path raises on a name that is too long)
    matches = [pattern] if exists else iglob(pattern, recursive=True)  # noqa: PTH207
    paths: set[Path] = set()
    for match in map(Path, matches):
        # Spark and Hadoop write markers such as _SUCCESS and .part-0.crc beside the data.
        if exists or not match.name.startswith("_"):
            paths.update(islice(_iter_files(match), MAX_FILES + 1))
        if len(paths) > MAX_FILES:
            raise ReadError(f"more files than the limit of {MAX_FILES:,}.", Location(pattern))
    if not paths:
        raise ReadError(f"No file at '{pattern}'.", parameter=parameter, remedy=remedy)
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        raise ReadError(f"larger than the limit of {MAX_BYTES >> 30} GiB.", Location(pattern))
    return FileList(sorted(paths))


def get_file_stem(path: Path) -> str:
    """Return a file's name without its extensions: `views.csv.gz` gives `views`."""
    return Path(re.sub(r"(?i)\.(gz|zstd?|bz2|xz)$|\.(snappy|gz|zstd)(?=\.)", "", path.name)).stem


def _iter_files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in path.iterdir():
            if not child.name.startswith((".", "_")):
                yield from _iter_files(child)
    elif path.is_file():
        yield path
    else:
        raise ReadError(
            "not a regular file (a pipe, a device or a broken link).", Location(str(path))
        )


def _extract_path_columns(paths: list[Path], options: TableOptions) -> list[dict[str, str | None]]:
    """Return each file's Hive partition values, and its `filename` or `dirname` if requested."""
    requested = [choice for choice in options.columns.values() if isinstance(choice, str)]
    rows: list[dict[str, str | None]] = []
    for path in paths:
        parts = (part.partition("=") for part in path.parent.parts)
        row = {k: None if v == _HIVE_NULL else unquote(v) for k, equals, v in parts if k and equals}
        names = {"filename": get_file_stem(path), "dirname": path.absolute().parent.name}
        rows.append(row | {key: name for key, name in names.items() if key in requested})
    # A key with one value, such as the date of an export, describes the location, not the rows.
    keys = {
        key
        for key in set().union(*rows)
        if len({row.get(key) for row in rows}) > 1
        or match_name(requested, key)
        or (match_columns("behavior", [key]) and key.lower() != "type")
    }
    return [{key: value for key, value in row.items() if key in keys} for row in rows]
