"""The interface of one file or data frame, independent of its format."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from glob import escape
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from pygmbr.readers.column_names import ColumnMapping
from pygmbr.readers.errors import Location

# Large, because each batch keeps its own id dictionary until the whole log is read.
BATCH_ROWS = 4_000_000
SAMPLE_ROWS = 500
# From these magnitudes on, a float does not represent every integer.
EXACT_INTEGER_LIMITS = {"FLOAT": 2**24, "DOUBLE": 2**53, "JSON": 2**53}


@dataclass(frozen=True)
class TableOptions:
    """How to open a table.

    Attributes:
        columns: the requested columns. They identify the header row and the nested fields.
        required_roles: the roles that a header row names.
        is_lenient: `separator` and `header` describe another file, and yield to this one's content.
    """

    columns: ColumnMapping = field(default_factory=dict)
    required_roles: tuple[str, ...] = ("user", "item")
    separator: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    skip_bad_rows: bool = False
    is_lenient: bool = False


@dataclass(frozen=True)
class Query:
    """A projection of a table. Columns are called c0, c1..., so the SQL contains no user text.

    Attributes:
        selects: SELECT clauses; the first reads the table, each other one the previous result.
        indices: the table columns that `selects` refers to.
    """

    selects: tuple[str, ...]
    indices: list[int]
    parameters: dict[str, Any] = field(default_factory=dict)
    limit: int | None = None

    def execute(
        self, database: duckdb.DuckDBPyConnection, relation: str, **parameters: Any
    ) -> Generator[pa.RecordBatch]:
        sql = f"{self.selects[0]} FROM {relation}"
        for select in self.selects[1:]:
            sql = f"{select} FROM ({sql})"
        if self.limit is not None:
            sql += f" LIMIT {self.limit}"
        result = database.sql(sql, params=self.parameters | parameters)
        with result.to_arrow_reader(BATCH_ROWS) as reader:
            yield from reader


class Table(ABC):
    """Rows in a fixed order, without the empty ones.

    Attributes:
        columns: the column names, or the first row's values unless `has_header`.
        types: each column's DuckDB type.
        has_decimal_comma: whether a comma in a number is known to be the decimal mark.
        unterminated_column: the last column's index if the last row has no line terminator, so
            that its last value may be truncated.
        skipped_row_count: the malformed rows skipped so far under `skip_bad_rows`.
        title: the first line that was skipped above the header.
    """

    name: str
    columns: list[str]
    types: list[str]
    has_header = True
    has_decimal_comma = False
    unterminated_column: int | None = None
    skipped_row_count = 0
    title = ""

    @abstractmethod
    def read_batches(self, query: Query) -> Generator[pa.RecordBatch]: ...

    @abstractmethod
    def locate_row(self, row: int) -> Location:
        """Return the position in the source of the 0-based `row`."""

    def read_sample(self, index: int) -> list[str]:
        """Return the non-empty values among the first rows of a column, as trimmed text."""
        if self.types[index] == "BLOB":  # It may not decode.
            return []
        select = f"SELECT trim({cast_to_text(f'c{index}', self.types[index])})"
        with closing(self.read_batches(Query((select,), [index], limit=SAMPLE_ROWS))) as batches:
            batch = next(batches, None)
        return [] if batch is None else [text for text in batch[0].to_pylist() if text]

    def get_leaf_name(self, index: int) -> str:
        """Return a column's name without the path of its parent."""
        return self.columns[index]

    def is_derived(self, index: int) -> bool:
        """Return whether a column is a nested field or comes from the file's path."""
        return False

    def is_list_element(self, index: int) -> bool:
        """Return whether a column is unnested from a list."""
        return False

    def close(self) -> None:  # noqa: B027 (optional hook)
        """Delete temporary files. The table remains usable."""


def connect_database() -> duckdb.DuckDBPyConnection:
    """Return a database that downloads nothing, writes nothing and reads naive times as UTC."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": ""})
    database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
    database.execute("SET enable_progress_bar = false; SET arrow_large_buffer_size = true")
    return database


def escape_path(path: Path) -> str:
    """Return a path that DuckDB reads as neither a glob nor a URL."""
    return escape(str(path.absolute()))


def cast_to_text(column: str, column_type: str) -> str:
    """Return the SQL for a column of any type as text."""
    if column_type == "JSON":
        return f"({column} ->> '$')"
    if column_type in ("FLOAT", "DOUBLE"):
        return f"if(isnan({column}), NULL, {column}::VARCHAR)"
    return f"decode({column})" if column_type == "BLOB" else f"{column}::VARCHAR"


def is_nested_type(column_type: str) -> bool:
    return column_type.endswith("]") or column_type.startswith(("STRUCT", "MAP", "UNION"))


def cast_to_id(column: str, column_type: str) -> str:
    """Return the SQL for an id as text. A float that is not an exact integer becomes NULL."""
    text = cast_to_text(column, column_type)
    if column_type not in EXACT_INTEGER_LIMITS:
        return text
    number = f"try_cast({column} AS DOUBLE)"
    is_exact = f"{number} = trunc({number}) AND abs({number}) < {EXACT_INTEGER_LIMITS[column_type]}"
    integer = f"if({is_exact}, {number}::BIGINT::VARCHAR, NULL)"
    if column_type != "JSON":
        return integer
    return f"""if(regexp_matches({column}, '^("|-?[0-9]+$)'), {text}, {integer})"""
