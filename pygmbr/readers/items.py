"""Interpreting tables as item attributes: `dataset.items`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.data.events import Events
from pygmbr.data.items import ID_COLUMN, ItemAttributes, flatten_column
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.attribute_types import convert_column
from pygmbr.readers.column_names import format_columns, match_columns, match_name
from pygmbr.readers.errors import Location, ReadError, create_row_error, wrap_io_errors
from pygmbr.readers.events.options import BadRowPolicy, ReaderOptions
from pygmbr.readers.ids import count_known_ids, find_rounded_ids, resolve_ids
from pygmbr.readers.limits import MAX_COLUMNS
from pygmbr.readers.tables import Query, Table, connect_database, find_files, open_tables
from pygmbr.readers.tables.base import cast_to_id, cast_to_text, is_nested_type
from pygmbr.readers.tables.sources import is_path

# Images and embeddings, which no filter can test.
_UNSUPPORTED_TYPE_PATTERN = re.compile(r"BLOB|(FLOAT|DOUBLE)(\[\d*\])+")
# The index that pandas and R write.
_UNNAMED_PATTERN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
# The label of a spreadsheet's last row, in RE2 syntax.
_TOTAL_PATTERN = r"(?i)^((grand )?totals?|sum):?$"


def add_item_attributes(
    events: Events,
    source: Any,
    *,
    id_column: str | int | None = None,
    encoding: str | None = None,
    null_values: Iterable[str] | None = None,
    on_bad_rows: BadRowPolicy | None = None,
) -> Events:
    """Return `events` with the attributes of its items, and of items that have no event yet.

    Args:
        source: a table with a header, in any form that `read_events` takes. If the rows of an item
            differ in a column, that column holds lists.
        id_column: the name or 0-based index of the item column. Default: the column that is named
            as in the log, has a standard name, or is called `id`.
        encoding, null_values, on_bad_rows: as for `read_events`.
    """
    options = ReaderOptions.from_arguments(
        columns={"item": id_column},
        encoding=encoding,
        null_values=null_values,
        on_bad_rows=on_bad_rows,
    )
    table_options = replace(
        options.to_table_options(),
        columns={"item": options.columns["item"]},
        required_roles=("item",),
        header=True,
    )
    location = Location(str(source) if is_path(source) else "the data frame")
    files = find_files(source, "dataset.items") if is_path(source) else source
    reader = _AttributeReader(events, options)
    with (
        connect_database() as database,
        closing(open_tables(database, files, table_options)) as tables,
    ):
        for table in tables:
            with wrap_io_errors(table.name):
                reader.read_table(table)
        with wrap_io_errors(location.source):
            attributes, notes = reader.create_attributes(location)
    return replace(events, item_attributes=attributes, notes=(*events.notes, *notes))


class _AttributeReader:
    """Collects the rows of several tables as text, and then converts them together.

    Attributes:
        parts: each table that has rows, with its ids as written.
        entries: by column and table, the values or list elements with their overall row numbers.
        id_name: the name of the item column in the log, and then in the latest table.
    """

    def __init__(self, events: Events, options: ReaderOptions) -> None:
        self.events, self.options = events, options
        self.parts: list[tuple[Table, pa.Array]] = []
        self.entries: dict[str, list[tuple[NDArray[np.int64], pa.Array]]] = defaultdict(list)
        self.id_name = str((events.reader.get("columns") or {}).get("item", ""))
        self.notes: list[str] = []
        self.row_count = self.skipped_row_count = 0

    def read_table(self, table: Table) -> None:
        if len(table.columns) > MAX_COLUMNS:
            reason = f"more columns than the limit of {MAX_COLUMNS:,}."
            raise ReadError(reason, Location(table.name))
        id_index, ids = self._read_ids(table)
        if not len(ids):
            return
        indices = [
            index
            for index, column_type in enumerate(table.types)
            if index == id_index or not _UNSUPPORTED_TYPE_PATTERN.fullmatch(column_type)
        ]
        if omitted := [index for index in range(len(table.columns)) if index not in indices]:
            listed = format_columns(table.columns, omitted)
            self.notes.append(f"Item attributes not used, being binary or vectors: {listed}.")
        names = {ID_COLUMN}
        for index, texts in zip(indices, _read_columns(table, indices), strict=True):
            root = re.sub(r":(token|float)(_seq)?$", "", table.columns[index].strip())
            if index == id_index or _UNNAMED_PATTERN.fullmatch(root):
                continue
            is_json = _is_json(table.types[index])
            for name, field in (
                _flatten_json(root, _parse_json(texts)) if is_json else [(root, texts)]
            ):
                while name in names:
                    name += "_2"
                names.add(name)
                rows, values = flatten_column(field)
                self.entries[name].append((rows + self.row_count, values))
        self.parts.append((table, ids))
        self.row_count += len(ids)
        self.skipped_row_count += table.skipped_row_count

    def create_attributes(self, location: Location) -> tuple[ItemAttributes, list[str]]:
        """Return the attributes, and the notes on them."""
        if not self.parts:
            raise ReadError("found no items.", location, parameter="dataset.items")
        items, indices = self._encode_ids()
        known_count = int((items.map_indices(self.events.items) >= 0).sum())
        if not known_count:
            found, expected = (ids[:3].to_pylist() for ids in (items.ids, self.events.items.ids))
            reason = f"{self.id_name!r} has none of the log's items: {found} against {expected}."
            raise _create_id_error(reason, location)
        if not self.entries:
            raise ReadError("found no column besides the item's id.", location)
        has_decimal_comma = all(table.has_decimal_comma for table, _ in self.parts)
        columns = {}
        for name, chunks in self.entries.items():
            rows, texts = zip(*chunks, strict=True)
            entry_items = indices[np.concatenate(rows)]
            is_kept = entry_items >= 0  # A dropped row of units or totals must not affect the type.
            cleaned = self._clean_texts(pa.concat_arrays(texts).filter(is_kept))
            values = convert_column(cleaned, has_decimal_comma)
            columns[name] = _collect_values(entry_items[is_kept], values, len(items))
        attributes = ItemAttributes(items, pa.table(columns))
        summary = (
            f"Item attributes for {known_count:,} of the {len(self.events.items):,} items, and "
            f"{len(items) - known_count:,} without events: {attributes.describe_columns()}."
        )
        return attributes, [summary, *dict.fromkeys(self.notes)]

    def _read_ids(self, table: Table) -> tuple[int, pa.Array]:
        """Return the index and the values of the item column.

        Of the candidates by name, those with an item of the log come first: in `id,product`, the
        standard name may be that of the titles.
        """
        names, choice = table.columns, self.options.columns["item"]
        tiers = [match_columns("item", names, choice)]
        if choice is None:
            tiers = [
                match_name(names, self.id_name) if self.id_name else [],
                *tiers,
                match_name(names, "id"),
            ]
        ids = {index: _read_id_column(table, index) for index in set().union(*tiers)}
        known = {
            index
            for index, column in ids.items()
            if len(ids) == 1 or count_known_ids(column.drop_null().to_pylist(), self.events.items)
        }
        known_tiers = ([index for index in tier if index in known] for tier in tiers)
        indices = next(filter(None, (*known_tiers, *tiers)), [])
        if len(indices) != 1:
            reason = "several columns may be the item" if indices else "found no item column among"
            raise _create_id_error(
                f"{reason}: {format_columns(names, indices or range(len(names)))}.",
                Location(table.name),
            )
        self.id_name = names[indices[0]]
        return indices[0], ids[indices[0]]

    def _clean_texts(self, texts: pa.Array) -> pa.Array:
        # Non-breaking spaces and NUL padding are invisible, but would make a filter miss a value.
        trimmed = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"[\x00\xa0]", " "))
        null_values = pa.array(self.options.get_null_values(), texts.type)
        return pc.if_else(pc.is_in(trimmed, null_values), None, trimmed)

    def _encode_ids(self) -> tuple[Vocabulary, NDArray[np.int64]]:
        """Return the distinct ids as the log spells them, and each row's index: -1 if dropped."""
        written = pa.concat_arrays([ids for _, ids in self.parts]).fill_null("").to_pylist()
        ids = pa.array(resolve_ids(written, self.events.items), pa.large_string())
        items, indices = Vocabulary.encode(ids)
        is_known = self.events.items.map_indices(items) >= 0
        is_total = pc.match_substring_regex(self._clean_texts(items.ids), _TOTAL_PATTERN)
        is_missing = is_total.fill_null(True).to_numpy(zero_copy_only=False) & ~is_known
        is_rounded = find_rounded_ids(items)
        rounded_rows = np.flatnonzero(is_rounded[indices])
        if len(rounded_rows) and self.options.on_bad_rows != "skip":
            reason = f"the item {written[rounded_rows[0]]!r} has lost digits. Export ids as text."
            raise create_row_error(reason, self._locate_row(int(rounded_rows[0])))
        counts = {
            "without an item": is_missing[indices].sum(),
            "malformed": self.skipped_row_count + len(rounded_rows),
        }
        self.notes += [
            f"Dropped {count:,} of the rows of dataset.items: {reason}."
            for reason, count in counts.items()
            if count
        ]
        is_valid = ~is_missing & ~is_rounded
        remap = np.where(is_valid, np.cumsum(is_valid) - 1, -1)
        return items.take(np.flatnonzero(is_valid)), remap[indices]

    def _locate_row(self, row: int) -> Location:
        for table, ids in self.parts:
            if row < len(ids):
                with closing(table):
                    return table.locate_row(row)
            row -= len(ids)
        raise IndexError(row)


def _collect_values(indices: NDArray[np.int64], values: pa.Array, item_count: int) -> pa.Array:
    """Return each item's value or, if any item has several, its distinct values in file order."""
    encoded = pc.dictionary_encode(values)
    codes = encoded.indices.fill_null(-1).to_numpy()
    entries = np.flatnonzero(codes >= 0)
    keys = indices[entries] * len(encoded.dictionary) + codes[entries]
    entries = entries[np.sort(np.unique(keys, return_index=True)[1])]
    values = values.take(entries[np.argsort(indices[entries], kind="stable")])
    counts = np.bincount(indices[entries], minlength=item_count)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    if counts.max() > 1:
        return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(counts == 0))
    return values.take(pa.array(offsets[:-1], mask=counts == 0))


def _create_id_error(reason: str, location: Location) -> ReadError:
    parameter = "dataset.item_id_column"
    remedy = f"The table needs a header; {parameter} selects a column by name or 0-based index."
    return ReadError(reason, location, parameter=parameter, remedy=remedy)


def _read_id_column(table: Table, index: int) -> pa.Array:
    """Return ids as text. An inexact float is written as a spreadsheet writes a rounded id."""
    column = f"c{index}", table.types[index]
    rounded = f"printf('%.5E', try_cast({cast_to_text(*column)} AS DOUBLE))"
    return _read_fields(table, {index: f"coalesce({cast_to_id(*column)}, {rounded})"})[0]


def _read_columns(table: Table, indices: list[int]) -> list[pa.Array]:
    """Return columns as text, which is JSON where `_is_json`."""
    fields = {}
    for index in indices:
        column, column_type = f"c{index}", table.types[index]
        is_json = _is_json(column_type)
        fields[index] = (
            f"to_json({column})::VARCHAR" if is_json else cast_to_text(column, column_type)
        )
    return _read_fields(table, fields)


def _read_fields(table: Table, fields: dict[int, str]) -> list[pa.Array]:
    select = ", ".join(f"{sql} AS field{index}" for index, sql in fields.items())
    batches = list(table.read_batches(Query((f"SELECT {select}",), list(fields))))
    return [
        pa.chunked_array([batch[n] for batch in batches], pa.large_string()).combine_chunks()
        for n in range(len(fields))
    ]


def _is_json(column_type: str) -> bool:
    return column_type == "JSON" or is_nested_type(column_type)


def _parse_json(texts: pa.Array) -> list[Any]:
    """Parse each value, keeping numbers as written."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    return [None if text is None else decoder.decode(text) for text in texts.to_pylist()]


def _flatten_json(name: str, values: list[Any]) -> Iterator[tuple[str, pa.Array]]:
    """Yield a column of text or of lists of text for each dotted path into `values`."""

    def format_value(value: Any) -> str | None:
        return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)

    present = [value for value in values if value is not None]
    if present and all(isinstance(value, dict) for value in present):
        keys = dict.fromkeys(key for value in present for key in value)
        for key in islice(keys, MAX_COLUMNS):
            yield from _flatten_json(f"{name}.{key}", [(value or {}).get(key) for value in values])
    elif any(isinstance(value, list) for value in present):
        lists = (value if isinstance(value, list) else [value] for value in values)
        texts = [[*map(format_value, value)] for value in lists]
        yield name, pa.array(texts, pa.large_list(pa.large_string()))
    else:
        yield name, pa.array(map(format_value, values), pa.large_string())
