"""The event table to which every source is converted."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pygmbr.data.items import ItemAttributes
from pygmbr.data.vocabulary import Vocabulary


class Part(IntEnum):
    """The partition of an event. A graph built up to one part includes the earlier ones."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


def normalize_behavior_name(label: object) -> str:
    """Return the canonical name, which is equal for `Buy`, `buy ` and `BUY`."""
    name = unicodedata.normalize("NFKC", str(label)).strip().lower()
    # pandas writes an integer column with missing values as floats: 1.0 for 1.
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """One row per event, in no particular order, repeats included.

    Attributes:
        user, item, behavior: indices into `users`, `items` and `behaviors`.
        behaviors: names, weakest first if `ordered`; otherwise the split infers their order.
        rating: the value from which thresholds derived the behavior, if they did.
        time: microseconds since 1970 in UTC.
        part: for sources that come already split, each row's `Part`.
        notes: what the reader and the split dropped or assumed, as sentences for the user.
        reader: the JSON-ready keyword arguments of `read_events` for more files of this log.
        dropped_rows: the number of input rows that the reader dropped, by reason.
        held_out_is_target: the validation and test rows name no behavior, as in pair files, so
            the split assigns them to the target.
        item_attributes: the table of `dataset.items`. It has its own ids, so selecting rows or
            compacting `items` leaves it whole.
    """

    users: Vocabulary
    items: Vocabulary
    behaviors: tuple[str, ...]
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    behavior: NDArray[np.uint8]
    rating: NDArray[np.float32] | None = None
    time: NDArray[np.int64] | None = None
    part: NDArray[np.int8] | None = None
    ordered: bool = True
    notes: tuple[str, ...] = ()
    reader: dict[str, Any] = field(default_factory=dict)
    dropped_rows: dict[str, int] = field(default_factory=dict)
    held_out_is_target: bool = False
    item_attributes: ItemAttributes | None = None

    def __len__(self) -> int:
        return len(self.user)

    def __repr__(self) -> str:
        return (
            f"Events({len(self):,} rows, {len(self.users):,} users, {len(self.items):,} items, "
            f"behaviors {', '.join(self.behaviors)})"
        )

    def list_catalog_items(self) -> Vocabulary:
        """Return `items`, followed by the other items of `item_attributes`."""
        attributes = self.item_attributes
        return self.items if attributes is None else self.items.extend_ids(attributes.items)[0]

    def take(self, rows: NDArray[Any]) -> Events:
        """Return the rows that a mask or an index array selects, with the same vocabularies."""
        columns = {name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **columns)  # type: ignore[arg-type]

    def compact_ids(self) -> Events:
        """Return the same rows, with vocabularies of only the ids that occur in them."""
        users, user = _compact_vocabulary(self.users, self.user)
        items, item = _compact_vocabulary(self.items, self.item)
        return replace(self, users=users, items=items, user=user, item=item)

    def select_behaviors(self, names: tuple[str, ...]) -> Events:
        """Return the rows of the behaviors in `names`, recoded to that order."""
        is_selected = self.get_behavior_mask(names)
        events = self if is_selected.all() else self.take(is_selected)
        codes = np.array([names.index(b) if b in names else 0 for b in self.behaviors], np.uint8)
        return replace(events, behaviors=names, behavior=codes[events.behavior])

    def get_behavior_mask(self, names: tuple[str, ...]) -> NDArray[np.bool_]:
        """Return a mask of the rows whose behavior is in `names`."""
        return np.array([name in names for name in self.behaviors])[self.behavior]

    def compute_pair_keys(self) -> NDArray[np.int64]:
        """Return `user * len(items) + item`, which identifies each row's pair."""
        return self.user.astype(np.int64) * len(self.items) + self.item


def _compact_vocabulary(
    vocabulary: Vocabulary, indices: NDArray[np.int32]
) -> tuple[Vocabulary, NDArray[np.int32]]:
    is_used = np.zeros(len(vocabulary), dtype=bool)
    is_used[indices] = True
    return vocabulary.take(np.flatnonzero(is_used)), (np.cumsum(is_used, dtype=np.int32) - 1)[
        indices
    ]
