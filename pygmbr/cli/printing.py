"""Printing a stream of tables to the terminal."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


def print_tables(tables: Iterable[pa.Table]) -> None:
    """Print aligned columns under one header. The first table determines their widths."""
    widths: list[int] = []
    try:
        for table in tables:
            columns = [map(_format_cell, column.to_pylist()) for column in table.columns]
            rows = list(zip(*columns, strict=True))
            if not widths:
                rows.insert(0, tuple(table.column_names))
                widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
            for row in rows:
                print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python's flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _format_cell(value: object) -> str:
    """Return the value on one line, with terminal control characters escaped."""
    if isinstance(value, list):
        value = "|".join(value)
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)
