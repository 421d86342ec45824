"""Small event tables and graphs for tests."""

import numpy as np
import pyarrow as pa

from pygmbr.data.events import Events
from pygmbr.data.graph import build_graph
from pygmbr.data.task import Task
from pygmbr.data.vocabulary import Vocabulary

FUNNEL = ("view", "cart", "buy")


def create_events(rows, behaviors=FUNNEL, **columns):
    """Create events from (user, item, behavior) or (user, item, behavior, time) rows."""
    user_ids, item_ids, names, *times = zip(*rows, strict=True)
    users, user = Vocabulary.encode(pa.array(map(str, user_ids)))
    items, item = Vocabulary.encode(pa.array(map(str, item_ids)))
    behavior = np.array([behaviors.index(name) for name in names], dtype=np.uint8)
    time = np.array(times[0], dtype=np.int64) if times else None
    return Events(users, items, tuple(behaviors), user, item, behavior, time=time, **columns)


def generate_rows(seed=0, users=12, items=15, count=110, behaviors=FUNNEL, times=1000):
    """Generate timed rows with repeats. Later behaviors are rarer and have isolated nodes."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, len(behaviors) + 1)
    names = rng.choice(behaviors, count, p=shares / shares.sum())
    columns = rng.integers(users, size=count), rng.integers(items, size=count), names
    return list(
        zip(*(c.tolist() for c in (*columns, rng.integers(times, size=count))), strict=True)
    )


def create_small_graph(seed=0, behaviors=FUNNEL, **sizes):
    target = behaviors[-1:]
    events = create_events(generate_rows(seed, behaviors=behaviors, **sizes), behaviors)
    return build_graph(events, Task(target, target, {}, "leave_one_out"))


def get_edge_set(graph, behavior):
    """Return a behavior's edges as (user id, item id)."""
    users, items = graph.events.users.ids.to_pylist(), graph.events.items.ids.to_pylist()
    return {(users[u], items[i]) for u, i in graph.get_edges(behavior).edge_index.T.tolist()}


def get_held_out_set(split, part):
    """Return the validation or test pairs as (user id, item id)."""
    events = split.get_held_out(part)
    users, items = events.users.ids.take(events.user), events.items.ids.take(events.item)
    return set(zip(users.to_pylist(), items.to_pylist(), strict=True))
