"""The table of item attributes, such as title, category, brand and price."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import create_choice_error

ID_COLUMN = "item"

_TITLE_PATTERNS = (
    r"(?i)((item|product|movie|video|book|track|song|article)[\W_]?)?title",
    r"(?i)((item|product|prod|movie|video|book|track|song|article|display)[\W_]?)?name",
)


class EncodedColumn(NamedTuple):
    """A column as its distinct values, with one entry per non-null value or list element.

    Attributes:
        rows: each entry's row, ascending.
        codes: each entry's index into `values`.
    """

    values: pa.Array
    rows: NDArray[np.int64]
    codes: NDArray[np.int32]


@dataclass(frozen=True, eq=False, repr=False)
class ItemAttributes:
    """One row of attributes for each id of `items`, which need not occur in any event.

    Attributes:
        table: the columns other than the id. Each holds text, int64, float64, booleans,
            timestamps in UTC, or lists of one of these. A missing value is null.
    """

    items: Vocabulary
    table: pa.Table
    _encoded_columns: dict[str, EncodedColumn] = field(default_factory=dict, init=False)

    @classmethod
    def from_arrow(cls, table: pa.Table) -> ItemAttributes:
        """Invert `to_arrow`."""
        ids = table[ID_COLUMN].combine_chunks().cast(pa.large_string())
        return cls(Vocabulary(ids), table.drop_columns(ID_COLUMN))

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"ItemAttributes({len(self):,} items, {self.describe_columns()})"

    def describe_columns(self) -> str:
        """Return each column's name and type, such as `title (text), price (numbers)`."""
        return ", ".join(f"{f.name} ({describe_type(f.type)})" for f in self.table.schema)

    def to_arrow(self) -> pa.Table:
        """Return the attributes with the ids as the first column, `item`."""
        return self.table.add_column(0, ID_COLUMN, self.items.ids)

    def reindex(self, items: Vocabulary) -> ItemAttributes:
        """Return one row for each id of `items`, in order. An id without attributes gets nulls."""
        rows = self.items.map_indices(items)
        return ItemAttributes(items, self.table.take(pa.array(rows, mask=rows < 0)))

    def resolve_column(self, name: str) -> str:
        """Return the column `name`, matched exactly or else without case and word separators."""
        names = [ID_COLUMN, *self.table.column_names]
        if name in names:
            return name
        key, *keys = (re.sub(r"[\s_-]", "", text.casefold()) for text in (name, *names))
        matches = [other for other, other_key in zip(names, keys, strict=True) if other_key == key]
        if len(matches) != 1:
            raise create_choice_error("item attribute", name, names)
        return matches[0]

    def encode_column(self, name: str) -> EncodedColumn:
        """Return a column, or the ids for `item`, in dictionary encoding. The result is cached."""
        name = self.resolve_column(name)
        if name not in self._encoded_columns:
            rows, values = flatten_column(self.to_arrow()[name].combine_chunks())
            encoded = pc.dictionary_encode(values)
            self._encoded_columns[name] = EncodedColumn(
                encoded.dictionary, rows, encoded.indices.to_numpy()
            )
        return self._encoded_columns[name]

    def encode_groups(self, name: str) -> NDArray[np.int64]:
        """Return each row's group index by its value in a column, or -1 if that is null.

        The group of a list is that of its first element.
        """
        column = self.encode_column(name)
        is_first = np.diff(column.rows, prepend=-1) > 0
        groups = np.full(len(self), -1)
        groups[column.rows[is_first]] = column.codes[is_first]
        return groups

    def get_titles(self) -> pa.Array | None:
        """Return the column with a standard name for a title, as text, if there is one."""
        for pattern in _TITLE_PATTERNS:
            for name in self.table.column_names:
                if re.fullmatch(pattern, name):
                    titles, groups = self.encode_column(name).values, self.encode_groups(name)
                    return titles.take(pa.array(groups, mask=groups < 0)).cast(pa.large_string())
        return None


def flatten_column(column: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """Return the row and the value of each non-null value or list element."""
    rows = np.arange(len(column))
    if pa.types.is_large_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        rows, column = rows.repeat(lengths), column.flatten()
    return rows[column.is_valid().to_numpy(zero_copy_only=False)], column.drop_null()


def describe_type(column_type: pa.DataType) -> str:
    if pa.types.is_large_list(column_type):
        return f"lists of {describe_type(column_type.value_type)}"
    if pa.types.is_timestamp(column_type):
        return "times"
    return {pa.large_string(): "text", pa.bool_(): "booleans"}.get(column_type, "numbers")
