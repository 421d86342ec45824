"""Tables with typed columns: Parquet files and data frames."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.limits import MAX_ROWS
from pygmbr.readers.tables.base import Query, Table, escape_path


class TypedTable(Table):
    def __init__(
        self, database: duckdb.DuckDBPyConnection, name: str, relation: str, **parameters: Any
    ) -> None:
        self.database, self.name, self.parameters = database, name, parameters
        schema = database.execute(f"DESCRIBE FROM {relation}", parameters).fetchall()
        self.columns = [column[0] for column in schema]
        self.types = [column[1] for column in schema]
        aliases = [f"c{index}" for index in range(len(schema))]
        self.relation = f"{relation} AS source({', '.join(aliases)})"
        self.is_filled = " OR ".join(f"{alias} IS NOT NULL" for alias in aliases)
        ((row_count,),) = database.execute(
            f"SELECT count(*) FROM {relation}", parameters
        ).fetchall()
        if row_count > MAX_ROWS:
            raise ReadError(f"more rows than the limit of {MAX_ROWS:,}.", Location(name))

    @classmethod
    def from_parquet(cls, database: duckdb.DuckDBPyConnection, path: Path) -> TypedTable:
        relation = "read_parquet($path, hive_partitioning = false)"
        return cls(database, str(path), relation, path=escape_path(path))

    @classmethod
    def from_frame(cls, database: duckdb.DuckDBPyConnection, frame: Any) -> TypedTable:
        arrow = convert_frame(frame)
        if not arrow.num_columns:
            raise ReadError("The data frame has no columns.")
        # DuckDB has no half-precision type.
        columns = [c.cast("float32") if c.type == pa.float16() else c for c in arrow.columns]
        database.register("frame", pa.table({str(i): c for i, c in enumerate(columns)}))
        table = cls(database, "the data frame", "frame")
        table.columns = arrow.column_names
        return table

    def read_batches(self, query: Query) -> Generator[pa.RecordBatch]:
        relation = f"{self.relation} WHERE {self.is_filled}"
        return query.execute(self.database, relation, **self.parameters)

    def locate_row(self, row: int) -> Location:
        numbered = f"SELECT row_number() OVER () - 1 AS number, * FROM {self.relation}"
        sql = f"SELECT number FROM ({numbered}) WHERE {self.is_filled} LIMIT 1 OFFSET {row}"
        ((number,),) = self.database.execute(sql, self.parameters).fetchall()
        return Location(self.name, number, "row index")


def convert_frame(frame: Any) -> pa.Table:
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):  # pandas
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        columns = [*frame.items(), *((name, frame.index.to_frame()[name]) for name in levels)]
        arrays = [_convert_series(series) for _, series in columns]
        return pa.table(arrays, names=[str(name) for name, _ in columns])
    if hasattr(frame, "collect_schema") and hasattr(frame, "collect"):  # Polars LazyFrame
        frame = frame.collect()
    if hasattr(frame, "__arrow_c_stream__"):
        return pa.table(frame)
    raise ReadError(
        f"Cannot read events from a {type(frame).__name__}. "
        "Pass a path, a glob, or a pandas, Polars or Arrow table."
    )


def _convert_series(series: Any) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):
            return array
    except pa.ArrowException, OverflowError, TypeError:
        pass
    # Objects of mixed or unsupported types, such as UUIDs or integers of over 64 bits.
    texts = [_format_value(value) for value in series]
    return pa.array(texts, pa.large_string(), mask=series.isna().to_numpy())


def _format_value(value: object) -> str | None:
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 2**53 else None  # Rounded, so treated as missing.
    return str(value)
