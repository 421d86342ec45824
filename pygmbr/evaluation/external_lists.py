"""Conversion of another system's lists to the item indices that an evaluator scores."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError
from pygmbr.evaluation.labels import Labels
from pygmbr.evaluation.metrics import CUTOFFS
from pygmbr.readers.ids import resolve_vocabulary
from pygmbr.readers.ranked_lists import read_ranked_lists

log = logging.getLogger(__name__)


def load_top_k(source: Any, labels: Labels, parameter: str) -> Tensor:
    """Return one row of item indices per user of `labels`.

    Ranks start at 1, or at 0 if any is 0. A missing rank, an unknown item and an item's second
    occurrence in a list all become -1, which is a miss.
    """
    table = read_ranked_lists(source, parameter)
    if not len(table):
        raise PygmbrError(f"{parameter} has no rows.")
    user, item = _index_ids(table["user"], labels.users), _index_ids(table["item"], labels.items)
    for role, indices, known in (("user", user, labels.users), ("item", item, labels.items)):
        if indices.max() < 0:
            raise PygmbrError(
                f"{parameter} has none of the {len(known):,} {role}s to score: its ids look like "
                f"{table[role][0].as_py()!r}, and the data's like {known.ids[0].as_py()!r}."
            )
    if missing_count := len(labels.users) - len(np.unique(user[user >= 0])):
        log.warning(
            f"{parameter} has no list for {missing_count:,} of the {len(labels.users):,} users "
            "with a label; they count as misses."
        )
    rank, length = table["rank"].to_numpy(), max(CUTOFFS)
    column = rank - min(rank.min(), 1)
    is_scored = (user >= 0) & (column < length)
    # Sorting by user and rank also drops duplicated rows.
    entries = np.unique(np.stack([user * length + column, item], 1)[is_scored], axis=0)
    index, item = entries.T
    if len(conflicts := index[1:][np.diff(index) == 0]):
        raise PygmbrError(
            f"{parameter} has several items at one rank for the user "
            f"{labels.users.ids[conflicts[0] // length].as_py()!r}. Keep one list per user."
        )
    _, first = np.unique(index // length * (len(labels.items) + 1) + item, return_index=True)
    items = np.full(len(labels.users) * length, -1)
    items[index[first]] = item[first]
    return torch.from_numpy(items).view(-1, length)


def _index_ids(column: pa.ChunkedArray, reference: Vocabulary) -> NDArray[np.int64]:
    vocabulary, indices = resolve_vocabulary(*Vocabulary.encode(column), reference)
    return reference.map_indices(vocabulary)[indices]
