"""Merging sessions with their users' stored events. NumPy is faster than torch at these sizes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from pygmbr.data.histories import UserHistories
from pygmbr.serving.event_store import Columns, EventStore
from pygmbr.serving.session_events import SessionEvent

_DTYPES = {"item": np.int64, "behavior": np.int64, "time": np.int64, "rating": np.float32}


def build_history(
    store: EventStore | None, user: int, events: Sequence[SessionEvent], items: Sequence[int]
) -> Columns:
    """Return the stored events of `user` and the new `events`, in time order, each counted once.

    Args:
        events, items: at least one event, in time order, and the index of each one's item.
    """
    _, *fields = zip(*events, strict=True)
    new = {
        name: np.array(values, _DTYPES[name])
        for name, values in zip(_DTYPES, (items, *fields), strict=True)
        if values[0] is not None
    }
    if store is None or user < 0:
        return new
    rows = store.get_user_rows(user)
    stored = {name: getattr(store.events, name)[rows] for name in new}
    is_new = _find_new_events(stored, new)
    merged = {name: np.concatenate([stored[name], new[name][is_new]]) for name in new}
    if "time" not in merged:
        return merged
    order = merged["time"].argsort(kind="stable")
    return {name: column[order] for name, column in merged.items()}


def stack_histories(histories: Sequence[Columns], users: torch.Tensor) -> UserHistories:
    rowptr = np.cumsum([0, *(len(history["item"]) for history in histories)])
    columns = {
        name: torch.from_numpy(np.concatenate([history[name] for history in histories]))
        for name in histories[0]
    }
    return UserHistories(rowptr=torch.from_numpy(rowptr), user=users, **columns)


def _find_new_events(stored: Columns, new: Columns) -> list[bool]:
    """A stored event matches at most one new event of the same item, behavior and time."""
    names = [name for name in new if name != "rating"]
    start = stored["time"].searchsorted(new["time"][0]) if "time" in new else 0
    unmatched = Counter(zip(*(stored[name][start:].tolist() for name in names), strict=True))
    is_new = []
    for key in zip(*(new[name].tolist() for name in names), strict=True):
        unmatched[key] -= 1
        is_new.append(unmatched[key] < 0)
    return is_new
