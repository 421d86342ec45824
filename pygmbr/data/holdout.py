"""Holding out each user's latest target pairs: `split=leave_one_out` and `split=ratio`."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pygmbr.data.events import Events, Part
from pygmbr.data.task import Rule
from pygmbr.errors import PygmbrError

# Independent of the run's seed, so that runs with different seeds share one split.
_SHUFFLE_SEED = 20240418
_MAX_TIME = np.iinfo(np.int64).max


@dataclass(frozen=True)
class TargetPairs:
    """The units that a split holds out, sorted by key: each target pair, or each occurrence of one.

    Attributes:
        keys, user, first_time: per pair. Without times, every `first_time` is the same.
        rows: the indices of the target events.
        pair_of_row: for each of `rows`, the index of its pair.
    """

    keys: NDArray[np.int64]
    user: NDArray[np.int64]
    first_time: NDArray[np.int64]
    rows: NDArray[np.int64]
    pair_of_row: NDArray[np.int64]

    @classmethod
    def from_events(
        cls, events: Events, is_target: NDArray[np.bool_], counts_repeats: bool = False
    ) -> TargetPairs:
        """With `counts_repeats`, a pair has one entry per occurrence, so `keys` may repeat."""
        rows = np.flatnonzero(is_target)
        target_events = events.take(rows)
        keys = target_events.compute_pair_keys()
        occurrence = (
            _compute_occurrences(target_events) if events.time is None else events.time[rows]
        )
        order = np.lexsort((occurrence, keys))
        is_first = np.diff(keys[order], prepend=-1) != 0
        if counts_repeats:
            is_first[1:] |= np.diff(occurrence[order]) != 0
        pair_of_row = np.empty_like(order)
        pair_of_row[order] = is_first.cumsum() - 1
        first = order[is_first]
        first_time = np.full(len(first), _MAX_TIME) if events.time is None else occurrence[first]
        return cls(keys[first], keys[first] // len(events.items), first_time, rows, pair_of_row)

    def compute_ranks(
        self, seed: int = _SHUFFLE_SEED
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return each pair's 0-based rank in its user's time order, and that user's pair count.

        A shuffle with `seed` breaks ties.
        """
        tie_breaker = np.random.default_rng(seed).permutation(len(self.keys))
        order = np.lexsort((tie_breaker, self.first_time, self.user))
        counts = np.bincount(self.user)
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order)) - (np.cumsum(counts) - counts)[self.user]
        return rank, counts[self.user]


def _compute_occurrences(events: Events) -> NDArray[np.int64]:
    """Number the rows of each pair and behavior from 0, in place of missing times."""
    keys = events.compute_pair_keys() * len(events.behaviors) + events.behavior
    # Sorting by the rating too makes the result independent of the row order.
    order = np.lexsort((keys,) if events.rating is None else (events.rating, keys))
    occurrence = np.empty_like(order)
    occurrence[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return occurrence


def split_per_user(events: Events, pairs: TargetPairs, rule: Rule) -> Events:
    """Set `part` by `leave_one_out` or `ratio`. Users with under three pairs only train."""
    rank, count = pairs.compute_ranks()
    starts = (count * 7 // 10, count * 8 // 10) if rule == "ratio" else (count - 2, count - 1)
    pair_part = ((rank >= starts[0]).astype(np.int8) + (rank >= starts[1])) * (count >= 3)
    if not pair_part.any():
        alternative = "" if events.time is None else "split=time, "
        raise PygmbrError(
            f"split={rule} needs a user with three target items or more, and there is none. "
            f"Use {alternative}a longer log, or a more frequent dataset.target."
        )
    return replace(events, part=assign_event_partitions(events, pairs, pair_part))


def assign_event_partitions(
    events: Events, pairs: TargetPairs, pair_part: NDArray[np.int8]
) -> NDArray[np.int8]:
    """Return each event's `Part`, given that of each target pair.

    With times, all of a user's events from their first held-out pair onward are held out too.
    """
    part = np.zeros(len(events), dtype=np.int8)
    rows, pair = pairs.rows, pairs.pair_of_row
    if events.time is not None:
        for held_out_part in (Part.VALIDATION, Part.TEST):
            start_time = np.full(len(events.users), _MAX_TIME)
            is_held_out = pair_part >= held_out_part
            np.minimum.at(start_time, pairs.user[is_held_out], pairs.first_time[is_held_out])
            part += events.time >= start_time[events.user]
        # A training pair with the same time as the first held-out pair stays in training.
        is_first = events.time[rows] == pairs.first_time[pair]
        rows, pair = rows[is_first], pair[is_first]
    part[rows] = pair_part[pair]
    return part
