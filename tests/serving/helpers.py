"""A small event log, and accessors for tables of recommendations."""

import pyarrow as pa
import torch

from pygmbr.models.base import Explanation
from pygmbr.models.popularity import Popularity
from tests.helpers import generate_rows

FAST_TRAINING = {"max_epochs": 2, "progress": False, "device": "cpu"}
ROWS = [(f"u{u}", f"i{i}", b, t) for u, i, b, t in generate_rows(users=25, items=30, count=400)]
# i0 and i1 have no attributes, and i30 to i32 no events.
ATTRIBUTES = {
    f"i{n}": {
        "item": f"i{n}",
        "title": f"{['Oak', 'Steel', 'Glass', 'Wool'][n % 4]} no{n}",
        "category": ["sofa", "lamp", "desk"][n % 3],
        "price": 10.0 * n,
    }
    for n in range(2, 33)
}


class ExplainingPopularity(Popularity):
    """A model from outside the zoo, whose explanation is a function of the indices."""

    name = "explaining_popularity"

    def explain(self, encoding, users, items):
        assert users.min() >= 0
        behaviors = torch.stack([users % 2 == 0, users < 0, items % 2 == 0], 1)
        return Explanation(behaviors, torch.stack([items, users % 3 - 1, users * 0 - 1], 1))


def create_frame(rows, names=("user", "item", "behavior", "timestamp")):
    return pa.table(dict(zip(names, zip(*rows, strict=True), strict=False)))


def group_items(table):
    """Return each user's items, ordered by rank."""
    items_by_user = {}
    for row in sorted(table.to_pylist(), key=lambda row: row["rank"]):
        items_by_user.setdefault(row["user"], []).append(row["item"])
    return items_by_user


def list_items(table):
    return table["item"].to_pylist()


def get_sources(table):
    return dict(zip(table["user"].to_pylist(), table["source"].to_pylist(), strict=True))


def list_event_rows(events):
    users, items = events.users.ids.to_pylist(), events.items.ids.to_pylist()
    columns = zip(events.user, events.item, events.behavior, strict=True)
    return [(users[u], items[i], events.behaviors[b]) for u, i, b in columns]
