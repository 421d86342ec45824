"""Item attributes as a feature matrix, for `graph["item"].x`."""

import re

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from pygmbr.data.items import EncodedColumn, ItemAttributes
from pygmbr.data.vocabulary import Vocabulary

MAX_CATEGORY_COUNT = 64

_CODE_PATTERN = re.compile(r"(?i:(^|[\W_])(id|code|type)$|categ|brand)|[a-z]Id$")


def compute_item_features(attributes: ItemAttributes, items: Vocabulary) -> Tensor:
    """Return one float32 row per id of `items`. A missing value gives zeros.

    A quantity or a time becomes its quantile in (0, 1] and an indicator of its presence. Any other
    column becomes indicators of its most frequent values. Both are fitted on the attributes alone,
    so that every graph of a split has the same features.
    """
    rows = attributes.items.map_indices(items)
    blocks = []
    for name in attributes.table.column_names:
        column = attributes.encode_column(name)
        encode = _encode_categories if is_categorical(name, column) else _encode_quantiles
        # The extra last row stays zero, for the items without attributes.
        blocks.append(encode(column, len(attributes) + 1)[rows])
    return torch.from_numpy(np.concatenate(blocks, axis=1, dtype=np.float32))


def is_categorical(name: str, column: EncodedColumn) -> bool:
    """Return whether the values are labels or codes, and not quantities or times."""
    value_type = column.values.type
    is_code = pa.types.is_integer(value_type) and bool(_CODE_PATTERN.search(name))
    return is_code or value_type in (pa.large_string(), pa.bool_())


def _encode_quantiles(column: EncodedColumn, row_count: int) -> NDArray[np.float32]:
    block = np.zeros((row_count, 2), dtype=np.float32)
    values = column.values.to_numpy()[column.codes]
    quantiles = np.searchsorted(np.sort(values), values, side="right") / len(values)
    np.maximum.at(block[:, 0], column.rows, quantiles)
    block[column.rows, 1] = 1
    return block


def _encode_categories(column: EncodedColumn, row_count: int) -> NDArray[np.bool_]:
    """A value of one item, such as a title, gets no indicator."""
    counts = np.bincount(column.codes)
    frequent = np.argsort(-counts, kind="stable")[: min(MAX_CATEGORY_COUNT, (counts > 1).sum())]
    indices = np.full(len(counts), len(frequent))
    indices[frequent] = np.arange(len(frequent))
    block = np.zeros((row_count, len(frequent) + 1), dtype=bool)
    block[column.rows, indices[column.codes]] = True
    return block[:, :-1]
