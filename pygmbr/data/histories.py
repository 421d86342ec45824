"""Event sequences as queries: the type behind sessions and replay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pygmbr.data.events import Events
from pygmbr.ops.arrays import argsort_keys
from pygmbr.ops.indexing import compute_offsets, expand_rows

_EVENT_COLUMNS = ("item", "behavior", "time", "rating")


@dataclass(frozen=True, eq=False, kw_only=True)
class UserHistories:
    """One row per query, in CSR layout. A row's events are in time order, repeats included.

    There is no query time: a history alone determines its list. All tensors but `rating` are int64.

    Attributes:
        rowptr: the events of row `r` are `rowptr[r]:rowptr[r + 1]`.
        item: an index at or above the model's item count is an item that training never saw.
            Those with attributes come first, as in the graph's `events.list_catalog_items()`.
        behavior: an index into the graph's behaviors.
        time: microseconds since 1970 in UTC.
        user: for each row, the user's index, or -1. A model gets -1 for every untrained user.
    """

    rowptr: Tensor
    item: Tensor
    behavior: Tensor
    time: Tensor | None = None
    rating: Tensor | None = None
    user: Tensor

    @classmethod
    def from_columns(
        cls,
        row: Tensor,
        item: Tensor,
        behavior: Tensor,
        time: Tensor | None = None,
        rating: Tensor | None = None,
        *,
        user: Tensor,
    ) -> UserHistories:
        """Group events into `len(user)` rows. Equal or absent times keep the given order."""
        keys = row.numpy(force=True).astype(np.int64)
        if time is not None:
            # Ranks are narrower than times, so they fit in one key with the row.
            times, ranks = np.unique(time.numpy(force=True), return_inverse=True)
            keys = keys * len(times) + ranks
        order = torch.from_numpy(argsort_keys(keys)).to(row.device)
        return cls(
            rowptr=compute_offsets(torch.bincount(row, minlength=len(user))),
            item=item[order].long(),
            behavior=behavior[order].long(),
            time=None if time is None else time[order],
            rating=None if rating is None else rating[order],
            user=user.long(),
        )

    @classmethod
    def from_events(cls, events: Events, user: Tensor | None = None) -> UserHistories:
        """Return one row per id of `events.users`. `user` defaults to the row's index.

        Items and behaviors keep the indices of `events`. Equal or absent times are ordered by
        behavior and then item, so that the result is independent of the order of the input.
        """
        keys = events.user.astype(np.int64) * len(events.behaviors) + events.behavior
        order = argsort_keys(keys * len(events.items) + events.item)
        columns = (getattr(events, name) for name in ("user", *_EVENT_COLUMNS))
        return cls.from_columns(
            *(None if c is None else torch.from_numpy(c[order]) for c in columns),  # type: ignore[arg-type]
            user=torch.arange(len(events.users)) if user is None else user,
        )

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def lengths(self) -> Tensor:
        """The event count of each row."""
        return self.rowptr.diff()

    @cached_property
    def row(self) -> Tensor:
        """The row of each event."""
        return torch.repeat_interleave(self.lengths)

    def take(self, rows: Tensor) -> UserHistories:
        """Return the rows with the indices `rows`. The index -1 gives an empty row of user -1."""
        is_present = rows >= 0
        present = rows[is_present]
        lengths, user = torch.zeros_like(rows).long(), torch.full_like(rows, -1).long()
        lengths[is_present], user[is_present] = self.lengths[present], self.user[present]
        _, index = expand_rows(self.rowptr, present)
        return replace(self._index_events(index), rowptr=compute_offsets(lengths), user=user)

    def filter_events(self, mask: Tensor) -> UserHistories:
        """Return the same rows with only the events that the boolean `mask` selects."""
        return replace(self._index_events(mask), rowptr=compute_offsets(mask.long())[self.rowptr])

    def concatenate(self, later: UserHistories) -> UserHistories:
        """Merge each row with the same row of `later`, in time order, and keep this `user`.

        The result has `time` or `rating` only if both operands have it.
        """
        columns = {
            name: torch.cat([getattr(self, name), getattr(later, name)])
            for name in ("row", *_EVENT_COLUMNS)
            if getattr(self, name) is not None and getattr(later, name) is not None
        }
        return self.from_columns(**columns, user=self.user)

    def get_behavior_mask(self, behaviors: Sequence[int]) -> Tensor:
        """Return a mask of the events whose behavior index is in `behaviors`."""
        # On a session's few events, NumPy is several times as fast as `torch.isin`.
        mask = (self.behavior.numpy(force=True) == np.array(behaviors)[:, None]).any(0)
        return torch.from_numpy(mask).to(self.behavior.device)

    def compute_recency_ranks(self) -> Tensor:
        """Return 1 for each row's last event, 2 for the event before it, and so on."""
        return self.rowptr[1:][self.row] - torch.arange(len(self.item), device=self.item.device)

    def reduce_by_item(self, values: Tensor, reduction: str) -> tuple[Tensor, Tensor, Tensor]:
        """Return the distinct, ascending (row, item) pairs, with their events' `values` reduced."""
        keys, inverse = ((self.row << 32) + self.item).unique(return_inverse=True)
        reduced = values.new_empty(len(keys))
        reduced.scatter_reduce_(0, inverse, values, reduction, include_self=False)
        return keys >> 32, keys & 0xFFFFFFFF, reduced

    def to(self, device: torch.device | str) -> UserHistories:
        columns = {name: getattr(self, name) for name in ("rowptr", "user", *_EVENT_COLUMNS)}
        return replace(self, **{n: c.to(device) for n, c in columns.items() if c is not None})

    def _index_events(self, index: Tensor) -> UserHistories:
        columns = {name: getattr(self, name) for name in _EVENT_COLUMNS}
        return replace(self, **{n: c[index] for n, c in columns.items() if c is not None})
