"""Checks that keep an output from destroying data or from becoming an input."""

import csv
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pygmbr.errors import PygmbrError
from pygmbr.files import check_local_path
from pygmbr.serving.tables import COLUMNS, EXPLANATION_COLUMNS

_MAX_HEADER_LENGTH = 256
_WILDCARD_PATTERN = re.compile(r"[*?[]")


def check_output_file(path: Path, columns: Sequence[str] = COLUMNS) -> None:
    """Raise unless `path` is a CSV or Parquet path that is new, empty or has these `columns`."""
    check_local_path(path)
    if path.suffix.lower() not in (".parquet", ".csv") or path.is_dir():
        raise PygmbrError(f"output must be a .parquet or .csv file, not '{path}'.")
    if path.exists() and not _is_replaceable(path, columns):
        raise PygmbrError(
            f"output={path} exists and is not an earlier output of this command (columns "
            f"{', '.join(_remove_explanations(columns))}). "
            "Choose another output, or remove the file."
        )


def check_outside_inputs(output: Path, inputs: Mapping[str, str], is_directory: bool) -> None:
    """Raise if writing `output` would replace an input or add a file to one.

    Args:
        inputs: each input's file, directory or glob, by the name of its option.
        is_directory: whether `output` is a directory of Parquet files that is replaced as a whole.
    """
    # A symbolic link matters both where it is and where it points.
    outputs = {_resolve_path(output), _resolve_path(output.parent) / output.name}
    new_files = {path / "part-0.parquet" for path in outputs} if is_directory else outputs
    covered = {path for file in new_files for path in (file, *file.parents)}
    for option, value in inputs.items():
        pattern = os.path.expanduser(value)  # noqa: PTH111 (Path raises on an unknown `~name`)
        if any(_matches_glob(path, pattern) for path in covered) or any(
            path in covered or not outputs.isdisjoint(path.parents)
            for path in _list_input_paths(pattern)
        ):
            raise PygmbrError(
                f"output={output} overlaps the input {option}={value}. "
                "Choose an output outside the input's files, directories and glob."
            )


def _is_replaceable(path: Path, columns: Sequence[str]) -> bool:
    with suppress(OSError, UnicodeError, csv.Error, pa.ArrowException):
        return path.is_file() and (
            path.stat().st_size == 0
            or _remove_explanations(_read_column_names(path)) == _remove_explanations(columns)
        )
    return False


def _remove_explanations(columns: Sequence[str]) -> tuple[str, ...]:
    has_explanations = tuple(columns[len(COLUMNS) :]) == EXPLANATION_COLUMNS
    return tuple(columns[: len(COLUMNS)] if has_explanations else columns)


def _read_column_names(path: Path) -> tuple[str, ...]:
    with path.open("rb") as file:
        if path.suffix.lower() == ".parquet":
            return tuple(pq.read_schema(file).names)
        return tuple(next(csv.reader([file.readline(_MAX_HEADER_LENGTH).decode("utf-8-sig")])))


def _list_input_paths(pattern: str) -> Iterator[Path]:
    """Yield the real path of each existing match of `pattern`, and of everything below it."""
    for match in [glob.escape(pattern), pattern] if pattern else []:
        for expression in (match, f"{match}/**"):
            yield from map(_resolve_path, glob.iglob(expression, recursive=True))  # noqa: PTH207


def _matches_glob(real_path: Path, pattern: str) -> bool:
    """Return whether the glob would match `real_path`, which need not exist yet."""
    parts = Path(pattern).parts
    for index, part in enumerate(parts):
        if _WILDCARD_PATTERN.search(part):
            root = _resolve_path(Path(*parts[:index]))
            return root in real_path.parents and real_path.relative_to(root).full_match(
                Path(*parts[index:])
            )
    return False


def _resolve_path(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
