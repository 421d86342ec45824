"""Columns derived from a table's nested fields or from its file's path."""

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pygmbr.readers.column_names import IGNORE, ColumnMapping, match_columns, match_name
from pygmbr.readers.errors import Location
from pygmbr.readers.limits import MAX_COLUMNS
from pygmbr.readers.tables.base import Query, Table

# A column index followed by object keys; None steps into the elements of a list.
type FieldPath = tuple[Any, ...]


def add_derived_columns(
    table: Table, columns: ColumnMapping, constants: Mapping[str, str | None]
) -> Table:
    """Append the `constants`, and the fields of each nested column that `columns` refers to."""
    constants = {
        name: value
        for name, value in constants.items()
        if not (table.has_header and match_name(table.columns, name))
    }
    paths = [
        path for root in _find_nested_columns(table, columns) for path in _list_fields(table, root)
    ]
    return DerivedTable(table, paths, constants) if paths or constants else table


class DerivedTable(Table):
    """A table followed by nested fields, then constants.

    A list becomes one row per element, or one row with a null if it is empty. Lists at the same
    depth are zipped, so parallel arrays of items and times stay aligned.
    """

    def __init__(
        self, base: Table, paths: list[FieldPath], constants: Mapping[str, str | None]
    ) -> None:
        self.base, self.name, self.title = base, base.name, base.title
        self.has_header, self.has_decimal_comma = base.has_header, base.has_decimal_comma
        self.unterminated_column = base.unterminated_column
        self.columns, self.types = list(base.columns), list(base.types)
        self.paths: dict[int, FieldPath] = {}
        for path in paths:
            keys = [key for key in path[1:] if key is not None]
            if keys:
                self.columns.append(".".join([base.columns[path[0]], *keys]))
                self.types.append("JSON")
            index = len(self.columns) - 1 if keys else path[0]  # A list of scalars keeps its name.
            self.paths[index], self.types[index] = path, "JSON"
        self.constants = dict(enumerate(constants.values(), len(self.columns)))
        self.columns += constants
        self.types += ["VARCHAR"] * len(constants)
        self._last_indices: list[int] = []

    def read_batches(self, query: Query) -> Generator[pa.RecordBatch]:
        self._last_indices = query.indices
        yield from self.base.read_batches(self._expand_query(query))
        self.skipped_row_count = self.base.skipped_row_count

    def locate_row(self, row: int) -> Location:
        query = self._expand_query(Query(("SELECT is_first IS NOT NULL",), self._last_indices))
        base_row = -1
        with closing(self.base.read_batches(query)) as batches:
            for batch in batches:
                base_row += int(np.sum(batch[0].to_numpy(zero_copy_only=False)[: row + 1]))
                if (row := row - len(batch)) < 0:
                    break
        return self.base.locate_row(base_row)

    def read_sample(self, index: int) -> list[str]:
        if index in self.constants:
            return [value] if (value := self.constants[index]) else []
        return super().read_sample(index) if index in self.paths else self.base.read_sample(index)

    def get_leaf_name(self, index: int) -> str:
        keys = [key for key in self.paths.get(index, ())[1:] if key is not None]
        return keys[-1] if keys else self.columns[index]

    def is_derived(self, index: int) -> bool:
        return index >= len(self.base.columns)

    def is_list_element(self, index: int) -> bool:
        return None in self.paths.get(index, ())

    def close(self) -> None:
        self.base.close()

    def _expand_query(self, query: Query) -> Query:
        """Prepend the SELECT clauses that compute the derived columns, one per nesting depth."""
        paths = {index: self.paths[index] for index in query.indices if index in self.paths}
        plain = [i for i in query.indices if i not in paths and i not in self.constants]
        roots = {path[0] for path in paths.values()}
        parameters: dict[str, Any] = {}
        aliases: dict[FieldPath, str] = {(root,): f"root{root}" for root in roots}
        fields = [f"{_cast_to_json(self.base, root)} AS root{root}" for root in roots]
        levels = [[*(f"c{index}" for index in plain), *fields, "true AS is_first"]]
        for depth in range(2, max(map(len, paths.values()), default=0) + 1):
            # Zipped with the lists, this marks each base row's first result row.
            fields = ["* EXCLUDE (is_first)", "unnest([is_first]) AS is_first"]
            for prefix in dict.fromkeys(p[:depth] for p in paths.values() if len(p) >= depth):
                alias = aliases[prefix] = f"field{len(aliases)}"
                parent, key = aliases[prefix[:-1]], prefix[-1]
                if key is None:
                    elements = f"json_extract({parent}, '$[*]')"
                    as_list = f"if(json_type({parent}) = 'ARRAY', {elements}, [{parent}])"
                    fields.append(f"unnest({as_list}) AS {alias}")
                else:
                    parameters[f"{alias}_key"] = "/" + key.replace("~", "~0").replace("/", "~1")
                    fields.append(f"json_extract({parent}, ${alias}_key) AS {alias}")
            levels.append(fields)
        fields = ["*", *(f"{aliases[path]} AS c{index}" for index, path in paths.items())]
        for index in self.constants.keys() & query.indices:
            parameters[f"constant{index}"] = self.constants[index]
            fields.append(f"$constant{index}::VARCHAR AS c{index}")
        selects = (f"SELECT {', '.join(level)}" for level in (*levels, fields))
        return replace(
            query,
            selects=(*selects, *query.selects),
            indices=sorted({*plain, *roots}) or [0],
            parameters=query.parameters | parameters,
        )


def _find_nested_columns(table: Table, columns: ColumnMapping) -> list[int]:
    """Return the columns that start a requested dotted path, or that hold a list for a role."""
    roots: set[int] = set()
    for role, choice in columns.items() if table.has_header else ():
        if choice == IGNORE:
            continue
        if isinstance(choice, str) and choice not in table.columns:
            roots.update(i for i, name in enumerate(table.columns) if choice.startswith(f"{name}."))
        if role != "user":
            roots.update(
                i for i in match_columns(role, table.columns, choice) if _is_list(table, i)
            )
    return sorted(roots)


def _is_list(table: Table, index: int) -> bool:
    if table.types[index] != "JSON":
        return table.types[index].endswith("]")
    query = Query((f"SELECT json_type(c{index})",), [index], limit=100)
    return any("ARRAY" in batch[0].to_pylist() for batch in list(table.read_batches(query)))


def _list_fields(table: Table, root: int) -> list[FieldPath]:
    """Return the path of every scalar in a nested column, from all its rows."""
    select = f"SELECT DISTINCT json_structure({_cast_to_json(table, root)})::VARCHAR"
    paths: dict[FieldPath, FieldPath] = {}
    for batch in table.read_batches(Query((select,), [root])):
        for structure in batch[0].drop_null().to_pylist():
            for path in _iter_leaves(json.loads(structure), (root,)):
                # A field that is a list in any row is a list in all.
                keys = tuple(key for key in path if key is not None)
                paths[keys] = max(paths.get(keys, path), path, key=len)
    parents = {keys[:length] for keys in paths for length in range(1, len(keys))}
    return [paths[keys] for keys in sorted(paths.keys() - parents)][: MAX_COLUMNS // 2]


def _iter_leaves(structure: Any, path: FieldPath) -> Iterator[FieldPath]:
    if isinstance(structure, dict):
        for key, child in structure.items():
            yield from _iter_leaves(child, (*path, key))
    elif isinstance(structure, list):
        yield from _iter_leaves(structure[0], (*path, None))
    else:
        yield path


def _cast_to_json(table: Table, index: int) -> str:
    is_text = table.types[index] in ("VARCHAR", "JSON")
    return f"try_cast(c{index} AS JSON)" if is_text else f"to_json(c{index})"
