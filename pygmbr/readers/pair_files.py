"""Pair files, as in the papers' repositories: `user item` lines, one file per behavior or part."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pygmbr.data.events import Events, Part
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.column_names import match_columns
from pygmbr.readers.errors import Location, ReadError, create_row_error, wrap_io_errors
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.events.row_filter import describe_dropped_rows
from pygmbr.readers.ids import find_rounded_ids, normalize_vocabulary
from pygmbr.readers.tables.text import TextFile
from pygmbr.readers.tables.whitespace import read_whitespace_table

HELD_OUT = {"validation": Part.VALIDATION, "test": Part.TEST}
MAX_PAIR_FILES = 255  # Behavior codes are uint8.


def read_pair_files(
    files: Mapping[str, Path],
    held_out_behavior: str,
    *,
    adjacency: bool = False,
    options: ReaderOptions | None = None,
) -> Events:
    """Read one file per behavior, in the mapping's order, plus `validation` and `test`.

    A validation pair that also occurs in a training file stays in both; the split removes it.

    Args:
        adjacency: whether a line is `user item item ...`.
        options: of these, `encoding`, `null_values` and `on_bad_rows` apply.
    """
    behaviors = tuple(name for name in files if name not in HELD_OUT)
    if len(behaviors) > MAX_PAIR_FILES:
        raise ReadError(f"Found {len(behaviors)} behaviors; the limit is {MAX_PAIR_FILES}.")
    reader = PairReader(options, adjacency)
    user_ids, item_ids = zip(*map(reader.read_pairs, files.values()), strict=True)
    counts = dict(zip(files, map(len, user_ids), strict=True))
    for name in (*HELD_OUT, held_out_behavior):
        if counts.get(name) == 0:
            raise ReadError("the file holds no pairs.", Location(str(files[name])))
    users, user = normalize_vocabulary(*Vocabulary.encode(pa.chunked_array(user_ids)))
    items, item = normalize_vocabulary(*Vocabulary.encode(pa.chunked_array(item_ids)))
    for vocabulary in (users, items):
        if (is_rounded := find_rounded_ids(vocabulary)).any():
            text = vocabulary.ids[int(is_rounded.argmax())]
            raise ReadError(f"The id '{text}' has lost digits. Export ids as text.")
    codes = [behaviors.index(held_out_behavior if name in HELD_OUT else name) for name in files]
    parts = [HELD_OUT.get(name, Part.TRAIN) for name in files]
    dropped_rows = dict(reader.dropped_rows)
    return Events(
        users,
        items,
        behaviors,
        user,
        item,
        np.array(codes, np.uint8).repeat(list(counts.values())),
        part=np.array(parts, np.int8).repeat(list(counts.values())),
        held_out_is_target=True,
        notes=(*reader.notes, *describe_dropped_rows(dropped_rows)),
        dropped_rows=dropped_rows,
    )


class PairReader:
    """Reads pair files and accumulates their notes and dropped rows."""

    def __init__(self, options: ReaderOptions | None = None, adjacency: bool = False) -> None:
        self.options, self.adjacency = options or ReaderOptions({}), adjacency
        self.notes: list[str] = []
        self.dropped_rows: Counter[str] = Counter()

    def read_pairs(self, path: Path) -> tuple[pa.Array, pa.Array]:
        """Return each pair's user and item, as written."""
        with wrap_io_errors(path):
            file = TextFile(path, self.options.encoding or "utf-8")
            table = read_whitespace_table(file, ("user", "item"))
        if table.header:
            self.notes.append(
                f"Skipped the header of {path.name}: '{' '.join(table.header)[:60]}'."
            )
        fields = table.fields
        counts = pc.list_value_length(fields).to_numpy()
        if not self.adjacency and (is_malformed := counts != 2).any():
            index = int(is_malformed.argmax())
            if self.options.on_bad_rows != "skip" or is_malformed.mean() > 0.5:
                raise create_row_error(
                    f"expected a user and an item, found {counts[index]} field(s): "
                    f"'{' '.join(fields[index].as_py())[:60]}'.",
                    Location(str(path), int(table.line_numbers[index])),
                    "If this file is not a behavior, list the others in dataset.behaviors.",
                )
            self.dropped_rows["malformed"] += int(is_malformed.sum())
            fields, counts = fields.filter(~is_malformed), counts[~is_malformed]

        ids = fields.flatten()
        starts = np.cumsum(counts) - counts
        is_item = np.ones(len(ids), bool)
        is_item[starts] = False
        users, items = ids.take(starts.repeat(counts - 1)), ids.filter(is_item)
        if match_columns("item", table.header) == [0] or match_columns("user", table.header) == [1]:
            users, items = items, users
        return self._drop_null_ids(users, items)

    def _drop_null_ids(self, users: pa.Array, items: pa.Array) -> tuple[pa.Array, pa.Array]:
        null_values = pa.array(self.options.get_null_values(), users.type)
        for role in ("user", "item"):
            is_null = pc.is_in(users if role == "user" else items, null_values)
            if count := is_null.true_count:
                self.dropped_rows[f"missing_{role}"] += count
                users, items = users.filter(pc.invert(is_null)), items.filter(pc.invert(is_null))
        return users, items
