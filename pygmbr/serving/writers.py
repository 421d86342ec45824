"""Writing a stream of tables to a Parquet or a CSV file."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from pygmbr.files import list_orphaned_paths, write_atomically
from pygmbr.serving.output_checks import check_output_file

# Text that already has apostrophes before such a sign gets one more, so escaping is reversible.
_FORMULA_PATTERN = r"^[' ]*[-=+@\t\r\n]"
_NEGATIVE_NUMBER_PATTERN = r"^-[0-9]+(\.[0-9]+)?$"


def write_tables(batches: Iterator[pa.Table], path: Path) -> int:
    """Write at least one table in the format of the suffix, and return the row count."""
    first_table = next(batches)
    batches, columns = chain([first_table], batches), first_table.column_names
    check_output_file(path, columns)
    for orphaned_path in list_orphaned_paths(path):
        with suppress(OSError):
            orphaned_path.unlink()
    # Ranking writes to a file without a name, which disappears if the process is killed.
    with write_atomically(path) as temporary_path, tempfile.TemporaryFile(dir=path.parent) as spool:
        row_count = _encode_tables(batches, spool, is_csv=path.suffix.lower() == ".csv")
        spool.seek(0)
        with temporary_path.open("wb") as file:
            shutil.copyfileobj(spool, file)
        check_output_file(path, columns)  # Another process may have created it in the meantime.
    return row_count


def _encode_tables(batches: Iterator[pa.Table], file: IO[bytes], is_csv: bool) -> int:
    tables = map(_escape_formulas, batches) if is_csv else batches
    first_table, row_count = next(tables), 0
    with (csv.CSVWriter if is_csv else pq.ParquetWriter)(file, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)
            row_count += len(table)
    return row_count


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Prefix an apostrophe to any text that a spreadsheet would evaluate."""
    columns = [_join_lists(column) for column in table.columns]
    for index, column in enumerate(columns):
        if pa.types.is_string(column.type):
            is_formula = pc.and_not(
                pc.match_substring_regex(column, _FORMULA_PATTERN),
                pc.match_substring_regex(column, _NEGATIVE_NUMBER_PATTERN),
            )
            escaped = pc.utf8_replace_slice(column, 0, 0, "'")
            columns[index] = pc.if_else(is_formula, escaped, column)
    return pa.table(columns, table.column_names)


def _join_lists(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join(column, "|") if pa.types.is_list(column.type) else column
