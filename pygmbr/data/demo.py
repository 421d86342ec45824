"""A seeded generator of shop events, for demos, tests and benchmarks.

Items lie on a circle, each on an arc proportional to its popularity. A user has two interests,
which are points on the circle, and mostly interacts with items near them. Memory is linear in the
number of events.
"""

from numbers import Integral

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pygmbr.data.events import Events
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError

BEHAVIORS = ("view", "cart", "buy")
MAX_SIZE = 500_000_000

_START = 1_704_067_200  # 2024-01-01 in Unix seconds
_DAY = 86_400
_DAYS = 90
_EVENTS_PER_VISIT = 1.66  # the mean that `_simulate_funnel` produces
_BLOCK_EVENTS = 1_000_000  # events per block, which bounds the temporary arrays


def generate_events(
    users: int = 2000, items: int = 800, events_per_user: int = 30, seed: int = 0
) -> Events:
    """Generate about `users * events_per_user` views, carts and purchases over three months.

    About half of the events are distinct (user, item) pairs. Every user has an event; items
    without events are omitted.
    """
    _check_options(users=users, items=items, events_per_user=events_per_user, seed=seed)
    rng = np.random.default_rng(seed)
    popularity = rng.lognormal(0, 0.8, items)
    arc_ends = np.cumsum(popularity) / popularity.sum()
    conversion = rng.normal(0, 0.7, items)
    visits = events_per_user / _EVENTS_PER_VISIT
    # An interest covers a small share of the circle, but always enough items to fill a history.
    width = min(max(0.15 / np.sqrt(items), 0.9 * visits / items), 0.06)

    blocks = []
    step = max(1, _BLOCK_EVENTS // events_per_user)
    for first in range(0, users, step):
        user, item, liked = _sample_pairs(rng, min(step, users - first), visits, width, arc_ends)
        pair, behavior, time = _simulate_funnel(rng, liked, conversion[item])
        blocks.append((first + user[pair], item[pair], behavior, time))
    user, item, behavior, time = (np.concatenate(column) for column in zip(*blocks, strict=True))
    del blocks

    user_ids, user = _assign_ids(rng, "u", user, users)
    item_ids, item = _assign_ids(rng, "i", item, items)
    note = f"The events are generated (seed {seed}); scores on them say nothing about real data."
    return Events(user_ids, item_ids, BEHAVIORS, user, item, behavior, time=time, notes=(note,))


def events_table(events: Events) -> pa.Table:
    """Return the events as a table to write to a file: ids, behavior names and Unix seconds."""
    columns = {
        "user_id": events.users.ids.take(events.user),
        "item_id": events.items.ids.take(events.item),
        "event_type": pa.array(events.behaviors, pa.large_string()).take(events.behavior),
    }
    if events.time is not None:
        columns["timestamp"] = pa.array(events.time // 1_000_000)
    return pa.table(columns)


def _check_options(**options: int) -> None:
    for name, value in options.items():
        minimum = 0 if name == "seed" else 1
        if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
            raise PygmbrError(
                f"dataset.{name} must be an integer of at least {minimum}, not {value!r}."
            )
    if max(options["users"] * options["events_per_user"], options["items"]) > MAX_SIZE:
        raise PygmbrError(f"The demo is limited to {MAX_SIZE:,} events and as many items.")


def _sample_pairs(
    rng: np.random.Generator, users: int, visits: float, width: float, arc_ends: NDArray
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.bool_]]:
    """Return distinct (user, item) pairs, and whether each matches the user's interests."""
    activity = 0.5 + rng.lognormal(-0.32, 0.8, users) / 2  # mean 1, with a long tail
    user = np.repeat(np.arange(users), np.maximum(1, np.rint(visits * activity)).astype(np.int64))
    interests = rng.random((users, 2))
    center = interests[user, (rng.random(len(user)) < 0.25).astype(np.int64)]
    liked = rng.random(len(user)) < 0.75
    point = np.where(liked, rng.laplace(center, width / 2) % 1, rng.random(len(user)))
    item = np.searchsorted(arc_ends[:-1], point)
    _, first = np.unique(user * len(arc_ends) + item, return_index=True)
    return user[first].astype(np.int32), item[first].astype(np.int32), liked[first]


def _simulate_funnel(
    rng: np.random.Generator, liked: NDArray[np.bool_], conversion: NDArray
) -> tuple[NDArray[np.int64], NDArray[np.uint8], NDArray[np.int64]]:
    """Return the events of all pairs: pair index, behavior and time in microseconds."""
    pair_count = len(liked)

    def sample_bernoulli(probability: NDArray | float) -> NDArray[np.bool_]:
        return rng.random(pair_count) < probability

    def sample_delays(size: int) -> NDArray[np.int64]:
        return np.exp(rng.uniform(np.log(60), np.log(3 * _DAY), size)).astype(np.int64)

    direct = liked & sample_bernoulli(0.15)  # bought without a view
    views = np.where(direct, 0, rng.geometric(np.where(liked, 0.62, 0.85)))
    interest = conversion + 1.6 * liked + 0.8 * np.minimum(views - 1, 3) - 2.6
    carted = ~direct & sample_bernoulli(1 / (1 + np.exp(-interest)))
    bought = direct | sample_bernoulli(1 / (1 + np.exp(0.6 - interest - 2.0 * carted)))

    # A pair's events form a chain, views then cart then purchase, each a delay after the last.
    lengths = views + carted + bought
    pair = np.repeat(np.arange(pair_count), lengths)
    ends = np.cumsum(lengths)
    behavior = np.zeros(len(pair), dtype=np.uint8)
    behavior[(ends - 1 - bought)[carted]] = BEHAVIORS.index("cart")
    behavior[(ends - 1)[bought]] = BEHAVIORS.index("buy")
    elapsed = np.cumsum(sample_delays(len(pair)))
    offset = _START + rng.integers(0, _DAYS * _DAY, pair_count) - elapsed[ends - lengths]
    return pair, behavior, (offset[pair] + elapsed) * 1_000_000


def _assign_ids(
    rng: np.random.Generator, prefix: str, codes: NDArray[np.int32], count: int
) -> tuple[Vocabulary, NDArray[np.int32]]:
    """Return random ids for the codes that occur, and each row's index among them."""
    occurs = np.zeros(count, dtype=bool)
    occurs[codes] = True
    numbers = rng.permutation(count)[occurs]
    vocabulary, indices = Vocabulary.encode(pa.array([f"{prefix}{n}" for n in numbers.tolist()]))
    index = np.zeros(count, dtype=np.int32)
    index[occurs] = indices
    return vocabulary, index[codes]
