"""All tables of a log as one sequence of rows, and the mapping from a row to its location."""

from bisect import bisect_right
from collections.abc import Generator, Iterable
from contextlib import closing

import pyarrow as pa

from pygmbr.readers.errors import Location, ReadError, wrap_io_errors
from pygmbr.readers.events.columns import ColumnSelection, describe_unused_columns, select_columns
from pygmbr.readers.events.inference import infer_columns
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.events.query import build_query
from pygmbr.readers.limits import MAX_ROWS
from pygmbr.readers.tables import Table


class LogScan:
    """One pass over the tables of a log.

    Attributes:
        options: the options, completed by what the first table with rows shows.
        selection: the columns of that table. All others must have the same roles.
        unterminated_cells: the row and role of each value that may be truncated.
        notes: one note of each kind, however many files there are.
    """

    def __init__(self, options: ReaderOptions) -> None:
        self.options = options
        self.selection = ColumnSelection({})
        self.tables: list[Table] = []
        self.start_rows: list[int] = []
        self.row_count = self.skipped_row_count = 0
        self.unterminated_cells: list[tuple[int, str]] = []
        self.notes: dict[str, str] = {}

    def iter_batches(self, tables: Iterable[Table]) -> Generator[tuple[int, pa.RecordBatch]]:
        """Yield each non-empty batch with the number of its first row."""
        for table in tables:
            with wrap_io_errors(table.name):
                yield from self._scan_table(table)

    def locate_row(self, row: int) -> Location:
        index = bisect_right(self.start_rows, row) - 1
        with closing(self.tables[index]) as table, wrap_io_errors(table.name):
            return table.locate_row(row - self.start_rows[index])

    def _scan_table(self, table: Table) -> Generator[tuple[int, pa.RecordBatch]]:
        selection, table_start = select_columns(table, self.options), self.row_count
        if not table_start:
            if not self.options.is_follow_up:
                self.options, notes = infer_columns(table, selection, self.options)
                self.notes |= {note: note for note in notes}
                selection = select_columns(table, self.options) if notes else selection
            self.selection = selection
        if table.title:
            self.notes.setdefault(
                "title", f"Skipped the title above the table: {table.title[:60]!r}."
            )
        if note := describe_unused_columns(table, selection, self.options):
            self.notes.setdefault("unused", note)

        for batch in table.read_batches(build_query(table, selection, self.options)):
            if len(batch) and self.row_count == table_start:
                self._check_roles(table, selection)
                self.tables.append(table)
                self.start_rows.append(table_start)
            start, self.row_count = self.row_count, self.row_count + len(batch)
            if self.row_count > MAX_ROWS:
                raise ReadError(f"The log has more rows than the limit of {MAX_ROWS:,}.")
            if len(batch):
                yield start, batch
        self.skipped_row_count += table.skipped_row_count
        for role, index in selection.roles.items():
            if index == table.unterminated_column and self.row_count > table_start:
                self.unterminated_cells.append((self.row_count - 1, role))
                self.notes["unterminated"] = (
                    f"{table.name} ends without a line break: its last {role} may be truncated."
                )

    def _check_roles(self, table: Table, selection: ColumnSelection) -> None:
        expected = self.selection
        differing = (selection.roles.keys() ^ expected.roles.keys()) - {"date"}
        if differing := differing | (selection.flags.keys() ^ expected.flags.keys()):
            role = min(differing)
            raise ReadError(
                f"Only one of {self.tables[0].name} and {table.name} has a {role} column.",
                parameter=f"dataset.columns.{role}",
                remedy=f"Use one name in all files, or set dataset.columns.{role}=none.",
            )
