"""Another system's recommendations: a table of `user`, `item` and `rank`."""

from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pygmbr.readers.column_names import match_columns
from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.tables import (
    Query,
    Table,
    TableOptions,
    connect_database,
    find_files,
    open_tables,
)
from pygmbr.readers.tables.base import cast_to_id, cast_to_text
from pygmbr.readers.tables.sources import is_path

_SCHEMA = pa.schema({"user": pa.large_string(), "item": pa.large_string(), "rank": pa.int64()})


def read_ranked_lists(source: Any, parameter: str) -> pa.Table:
    """Read a data frame, file, directory or glob. `parameter` is its name in error messages."""
    source = find_files(source, parameter) if is_path(source) else source
    with (
        connect_database() as database,
        closing(open_tables(database, source, TableOptions())) as tables,
    ):
        return pa.concat_tables([_SCHEMA.empty_table(), *map(_read_table, tables)])


def _read_table(table: Table) -> pa.Table:
    indices = [_find_column(table, name) for name in _SCHEMA.names]
    user, item, rank = ((f"c{index}", table.types[index]) for index in indices)
    ids = (f"nullif({cast_to_id(*column)}, '')" for column in (user, item))
    number = f"try_cast({cast_to_text(*rank)} AS DOUBLE)"
    integer = (
        f"if({number} >= 0 AND {number} = trunc({number}), try_cast({number} AS BIGINT), NULL)"
    )
    query = Query((f"SELECT {', '.join(ids)}, {integer}",), indices)
    batches = (b.rename_columns(_SCHEMA.names).cast(_SCHEMA) for b in table.read_batches(query))
    lists = pa.Table.from_batches(batches, _SCHEMA)
    for name in _SCHEMA.names:
        if lists[name].null_count:
            expected = "a non-negative integer" if name == "rank" else "text or an exact integer"
            row = pc.index(lists[name].is_null(), True).as_py()
            raise ReadError(f"expected the {name} as {expected}.", table.locate_row(row))
    return lists


def _find_column(table: Table, name: str) -> int:
    indices = match_columns(name, table.columns, "rank" if name == "rank" else None)
    if len(indices) != 1:
        raise ReadError(
            f"expected one column named '{name}', found: {', '.join(table.columns[:20])}. "
            "Lists need a header with user, item and rank.",
            Location(table.name),
        )
    return indices[0]
