"""The digest by which runs and saved models identify their data.

Fingerprints are stored on disk, so the hashed bytes are a file format. They are spelled out here
and depend on no class or field name. A new setting may be appended only where it differs from its
default, which keeps the stored fingerprints valid.
"""

import json
from hashlib import blake2b

import numpy as np

from pygmbr.data.events import Events
from pygmbr.data.items import ItemAttributes
from pygmbr.data.task import Task

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_fingerprint(
    events: Events,
    task: Task,
    min_user_events: int = 0,
    min_item_events: int = 0,
    attributes: ItemAttributes | None = None,
) -> str:
    """Return 16 hex digits that are equal for equal events and settings, in any row order."""
    task_text = (
        f"Task(target={task.target!r}, exclude={task.exclude!r}, strengths={task.strengths!r}, "
        f"rule={task.rule!r}, scope={task.scope!r})"
    )
    settings = f"({task_text}, {events.behaviors!r}, {min_user_events!r}, {min_item_events!r})"
    digest = blake2b(f"({_hash_rows(events)}, {settings})".encode(), digest_size=8)
    for vocabulary in (events.users, events.items):
        digest.update(repr(vocabulary.ids.to_pylist()).encode())
    if attributes is not None:
        table = attributes.to_arrow()
        for name in sorted(table.column_names):
            digest.update(json.dumps([name, table[name].to_pylist()], default=str).encode())
    return digest.hexdigest()


def _hash_rows(events: Events) -> int:
    """Sum the 64-bit hashes of the rows, which makes the result independent of their order."""
    hashes = np.zeros(len(events), dtype=np.uint64)
    rating = None if events.rating is None else events.rating.view(np.uint32)
    for column in (events.user, events.item, events.behavior, events.part, events.time, rating):
        if column is not None:
            hashes += column.astype(np.uint64)
            hashes *= _MULTIPLIER
            hashes ^= hashes >> np.uint64(29)
    return int(hashes.sum())
