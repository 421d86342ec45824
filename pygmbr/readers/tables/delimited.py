"""CSV and other delimited text."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import batched, islice

import duckdb
import pyarrow as pa

from pygmbr.readers.errors import Location, create_row_error
from pygmbr.readers.limits import MAX_LINE_BYTES
from pygmbr.readers.tables.base import Query, Table, TableOptions
from pygmbr.readers.tables.dialect import infer_dialect
from pygmbr.readers.tables.header import Row
from pygmbr.readers.tables.records import has_width, iter_records
from pygmbr.readers.tables.text import TextFile

_PYTHON_BATCH_ROWS = 200_000


class DelimitedTable(Table):
    def __init__(
        self, database: duckdb.DuckDBPyConnection, file: TextFile, options: TableOptions
    ) -> None:
        self.database, self.file, self.name = database, file, str(file.path)
        self.skip_bad_rows = options.skip_bad_rows
        self.dialect = dialect = infer_dialect(file, options)
        self.columns, self.has_header, self.title = (
            dialect.columns,
            dialect.has_header,
            dialect.title,
        )
        self.types = ["VARCHAR"] * len(self.columns)
        self.has_decimal_comma = dialect.separator.startswith(";")
        if not file.has_final_terminator():
            self.unterminated_column = len(self.columns) - 1

    def read_batches(self, query: Query) -> Generator[pa.RecordBatch]:
        done_count = 0
        if self.dialect.is_regular:
            with suppress(duckdb.Error, OSError):
                for batch in self._parse_with_duckdb(query):
                    done_count += len(batch)
                    yield batch
                return
        # DuckDB fails alike on malformed rows and on harmless ones (mixed line terminators, a line
        # of spaces), often without a line number. Python's parser resumes there or names the line.
        rows = (cells for _, cells in self._iter_rows())
        for chunk in batched(rows, _PYTHON_BATCH_ROWS, strict=False):
            columns = {f"c{index}": [cells[index] for cells in chunk] for index in query.indices}
            self.database.register("chunk", pa.table(columns))
            # Result rows are counted, not input rows, because the query may unnest lists.
            for batch in query.execute(self.database, "chunk"):
                if done_count < len(batch):
                    yield batch.slice(done_count)
                done_count = max(0, done_count - len(batch))

    def locate_row(self, row: int) -> Location:
        return Location(self.name, next(islice(self._iter_rows(), row, None))[0])

    def read_sample(self, index: int) -> list[str]:
        return [text for row in self.dialect.sample if (text := row[index].strip())]

    def close(self) -> None:
        self.file.close()

    def _parse_with_duckdb(self, query: Query) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `_iter_rows`, many times faster, as long as the file is regular."""
        aliases = [f"c{index}" for index in range(len(self.columns))]
        is_filled = " OR ".join(f"trim({alias}, ' \t') <> ''" for alias in aliases)
        relation = f"""read_csv(
            $path, columns = $columns, delim = $separator, skip = $skip,
            compression = $compression, quote = '"', escape = '"', header = false,
            auto_detect = false, strict_mode = true, hive_partitioning = false,
            max_line_size = {MAX_LINE_BYTES}
        ) WHERE CASE WHEN c0 >= '!' THEN true ELSE {is_filled} END"""
        names = {f"name{i}": name for i, name in enumerate(self.columns) if self.has_header}
        if names:
            cells = ["ltrim(c0, chr(65279))", *aliases[1:]]
            is_header = " AND ".join(f"coalesce({c}, '') = $name{i}" for i, c in enumerate(cells))
            probe = min(1, len(cells) - 1)
            relation += f" AND CASE WHEN {cells[probe]} <> $name{probe} THEN true"
            relation += f" ELSE NOT ({is_header}) END"
        return query.execute(
            self.database,
            relation,
            columns=dict.fromkeys(aliases, "VARCHAR"),
            separator=self.dialect.separator,
            skip=self.dialect.skip_count,
            **self.file.stage(),
            **names,
        )

    def _iter_rows(self) -> Iterator[tuple[int, Row]]:
        """Yield each data row's line number and cells. Concatenated files repeat their header."""
        dialect, width = self.dialect, len(self.columns)
        other_names = self.columns[1:] if self.has_header else None
        self.skipped_row_count = 0
        lines = self.file.iter_lines()
        for line, cells in iter_records(lines, dialect.separator, dialect.skip_count, width):
            if cells is None or (len(cells) != width and not has_width(cells, width)):
                if not self.skip_bad_rows:
                    raise create_row_error(_describe_error(cells, width), Location(self.name, line))
                self.skipped_row_count += 1
                continue
            del cells[width:]
            if cells[1:] != other_names or cells[0].lstrip("\ufeff") != self.columns[0]:
                yield line, cells


def _describe_error(cells: Row | None, width: int) -> str:
    if cells is None:
        return "a quoted value is not closed, or text follows its closing quote."
    hint = "The row may be truncated" if len(cells) < width else "Quote values with a separator"
    return f"expected {width} columns, found {len(cells)}. {hint}."
