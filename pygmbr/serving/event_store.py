"""The events that a served model keeps: its users' histories, and the source of related items."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pygmbr.data.events import Events
from pygmbr.data.time_outliers import TimeRange
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.ops.arrays import mark_group_starts

EVENT_COLUMNS = ("user", "item", "behavior", "rating", "time")

type Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class EventStore:
    """
    Attributes:
        events: on the indices of the artifact's users and catalog.
        is_in_graph: marks the rows that the model was built on. The others were held out, are
            below the minimum counts, or came later.
        trained_items: the first items of `events.items`.
    """

    events: Events
    is_in_graph: NDArray[np.bool_]
    trained_items: Vocabulary

    @classmethod
    def from_graph_events(cls, events: Events) -> EventStore:
        return cls(replace(events, part=None), np.ones(len(events), dtype=bool), events.items)

    @cached_property
    def time_range(self) -> TimeRange | None:
        time = self.events.time
        return None if time is None else (int(time.min()), int(time.max()))

    @cached_property
    def mean_ratings(self) -> NDArray[np.float32] | None:
        """Each behavior's mean rating, which is imputed for events without a rating."""
        events = self.events
        if events.rating is None:
            return None
        counts = np.bincount(events.behavior, minlength=len(events.behaviors))
        sums = np.bincount(events.behavior, events.rating, minlength=len(events.behaviors))
        return np.where(counts > 0, sums / counts.clip(1), events.rating.mean()).astype(np.float32)

    def get_user_rows(self, user: int) -> NDArray[np.intp]:
        """Return the rows of one user, in the order of `UserHistories.from_events`."""
        events, (rowptr, order) = self.events, self._user_index
        rows = order[rowptr[user] : rowptr[user + 1]]
        keys = (events.item, events.behavior, events.time)
        return rows[np.lexsort([key[rows] for key in keys if key is not None])]

    def select_trained_events(self) -> Events:
        return self._select_rows(self.events.item < len(self.trained_items))

    def select_graph_events(self, user_count: int) -> Events:
        users = Vocabulary(self.events.users.ids[:user_count])
        return replace(self._select_rows(self.is_in_graph), users=users)

    def reindex_users(self, users: Vocabulary, new_index: NDArray[np.int64]) -> EventStore:
        user = new_index[self.events.user].astype(np.int32)
        return replace(self, events=replace(self.events, users=users, user=user))

    def append_events(self, events: Events, users: Vocabulary, items: Vocabulary) -> EventStore:
        """Append every row, outside the graph. `users` and `items` extend the stored ones."""
        return self._append_columns(self._convert_events(events, users, items), users, items)

    def merge_events(
        self, events: Events, users: Vocabulary, items: Vocabulary
    ) -> tuple[EventStore, NDArray[np.int64]]:
        """Append the rows that are not stored yet. Also return each row's index in the result."""
        columns = self._convert_events(events, users, items)
        rows = _match_stored_rows(self.events, columns, len(items))
        is_new = rows < 0
        rows[is_new] = len(self.events) + np.arange(is_new.sum())
        return self._append_columns({n: c[is_new] for n, c in columns.items()}, users, items), rows

    @cached_property
    def _user_index(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        counts = np.bincount(self.events.user + 1, minlength=len(self.events.users) + 1)
        return counts.cumsum(), self.events.user.argsort()

    def _select_rows(self, mask: NDArray[np.bool_]) -> Events:
        events = self.events if mask.all() else self.events.take(mask)
        return replace(events, items=self.trained_items)

    def _convert_events(self, events: Events, users: Vocabulary, items: Vocabulary) -> Columns:
        """Return the columns on the stored indices. `events` has the stored behaviors."""
        columns: Columns = {
            "user": users.map_indices(events.users)[events.user],
            "item": items.map_indices(events.items)[events.item],
            "behavior": events.behavior,
        }
        if self.time_range is not None:
            time = events.time
            columns["time"] = np.full(len(events), self.time_range[1]) if time is None else time
        if self.events.rating is not None and events.rating is not None:
            columns["rating"] = events.rating
        return columns

    def _append_columns(self, columns: Columns, users: Vocabulary, items: Vocabulary) -> EventStore:
        if "rating" not in columns and self.mean_ratings is not None:
            columns["rating"] = self.mean_ratings[columns["behavior"]]
        is_in_graph = np.pad(self.is_in_graph, (0, len(columns["user"])))
        for name, values in columns.items():
            stored = getattr(self.events, name)
            columns[name] = np.concatenate([stored, values.astype(stored.dtype)])
        events = replace(self.events, users=users, items=items, **columns)  # type: ignore[arg-type]
        return replace(self, events=events, is_in_graph=is_in_graph)


def _match_stored_rows(stored: Events, columns: Columns, item_count: int) -> NDArray[np.int64]:
    """Return the equal stored row of each row of `columns`, or -1. None is matched twice."""
    candidates = np.flatnonzero(np.isin(stored.user, columns["user"]))
    pair_keys = stored.user[candidates].astype(np.int64) * item_count + stored.item[candidates]
    candidates = candidates[np.isin(pair_keys, columns["user"] * item_count + columns["item"])]
    keys = [np.concatenate([getattr(stored, n)[candidates], c]) for n, c in columns.items()]
    # The sort is stable, so each group of equal rows begins with its stored rows.
    order = np.lexsort(keys)
    is_start = mark_group_starts(*(key[order] for key in keys))
    group, is_stored = is_start.cumsum() - 1, order < len(candidates)
    stored_count = np.bincount(group[is_stored], minlength=is_start.sum())[group]
    index_in_group = np.arange(len(order)) - np.flatnonzero(is_start)[group]
    matched = np.flatnonzero(~is_stored & (index_in_group < 2 * stored_count))
    rows = np.full(len(columns["user"]), -1)
    rows[order[matched] - len(candidates)] = candidates[order[matched - stored_count[matched]]]
    return rows
