"""Self-supervised labels: mask training pairs by the rule that held out the test pairs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pygmbr.data.events import Events, Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.histories import UserHistories
from pygmbr.data.holdout import TargetPairs, assign_event_partitions
from pygmbr.data.task import Task
from pygmbr.ops.arrays import Mask, mark_members
from pygmbr.ops.interaction_matrix import InteractionMatrix

# Its multiples modulo 1 are a low-discrepancy sequence.
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
# The cut-offs of `split=time`, as time quantiles of the target pairs. A group shares the item
# similarity of its first cut-off, which precedes all of its labels.
_CUTOFF_GROUPS = ((0.85, 0.9, 0.95), (0.7, 0.75, 0.8), (0.4, 0.5, 0.6))
_LABEL_WINDOW = 0.1
# Trends are learned from the differences between cut-offs, so none may use more of the entries.
_CUTOFF_BUDGET_FRACTION = 1 / 6
# Each range gives one log-uniform lead time per user. In microseconds: 20 s to 15 min to 2 days.
_LEAD_TIME_RANGES = ((900e6, 172_800e6), (20e6, 900e6))
# A per-user round labels at most this fraction of the target pairs, so that the statistics of the
# masked graph resemble those of the whole one. Small data may exceed it, up to the count.
_MAX_LABEL_FRACTION, _MIN_LABEL_COUNT = 1 / 6, 2000
# Without times, a user has one label per this many target pairs.
_PAIRS_PER_LABEL = 8
_SAMPLE_EVENT_COUNT = 200_000


@dataclass(frozen=True, kw_only=True)
class MaskingRound:
    """Labeled queries, and the events from which their item side may be computed.

    Attributes:
        visible: the events of the item side.
        source, users, lengths: query `q` is the first `lengths[q]` events of `users[q]` in
            `source`. The queries are nonempty and in random order.
        labels: the target pairs to predict, by user.
        shares_similarity: whether the previous round's item similarity applies.
        budget_fraction: the largest fraction of all list entries that this round may supply.
    """

    visible: UserHistories
    source: UserHistories
    users: Tensor
    lengths: Tensor
    labels: InteractionMatrix
    shares_similarity: bool = False
    budget_fraction: float = 1.0

    def get_queries(self, indices: Tensor) -> UserHistories:
        histories = self.source.take(self.users[indices])
        row = histories.row
        index_in_row = torch.arange(len(row)) - histories.rowptr[row]
        return histories.filter_events(index_in_row < self.lengths[indices][row])


def iter_masking_rounds(
    histories: UserHistories, events: Events, task: Task, max_users: int, seed: int
) -> Iterator[MaskingRound]:
    """Yield rounds with labels for at most `max_users` users. Per-user rules never run out.

    Args:
        histories: `UserHistories.from_events(events)`.
    """
    # In the order of `histories`, so that one mask applies to both.
    columns = {name: getattr(histories, name) for name in ("item", "behavior", "time", "rating")}
    columns = {
        n: c.numpy() for n, c in (columns | {"user": histories.row}).items() if c is not None
    }
    events = replace(events, part=None, **columns)
    pairs = TargetPairs.from_events(
        events, events.get_behavior_mask(task.target), task.counts_repeats
    )
    if len(pairs.keys):
        masker = _Masker(histories, events, pairs, max_users, np.random.default_rng(seed))
        yield from masker.iter_cutoffs() if task.rule == "time" else masker.iter_holdouts(task)


def is_auxiliary_preserved(graph: BehaviorGraph) -> bool:
    """Return whether every round has the same auxiliary edges as `graph`."""
    return graph.events.time is None and graph.task.scope == "target"


def estimate_visited_fraction(graph: BehaviorGraph) -> float:
    """Return the fraction of a masking round's labels that are in their user's visible events."""
    events = graph.events
    has_target = np.zeros(graph.num_users, dtype=bool)
    has_target[events.user[events.get_behavior_mask(graph.task.target)]] = True
    # User indices are ordered by a hash of the id, so a prefix is a random sample.
    event_counts = np.bincount(events.user, minlength=graph.num_users) * has_target
    is_sampled = has_target & (event_counts.cumsum() - event_counts < _SAMPLE_EVENT_COUNT)
    events = events.take(is_sampled[events.user])
    histories = UserHistories.from_events(events)
    for masking_round in iter_masking_rounds(histories, events, graph.task, graph.num_users, 0):
        visible, labels = masking_round.visible, masking_round.labels
        pairs = InteractionMatrix.from_indices(
            visible.row, visible.item, graph.num_users, graph.num_items
        )
        return len(labels & pairs) / len(labels)
    return 0.0


@dataclass(frozen=True)
class _Masker:
    histories: UserHistories
    events: Events
    pairs: TargetPairs
    max_users: int
    rng: np.random.Generator

    def iter_cutoffs(self) -> Iterator[MaskingRound]:
        """The labels follow a cut-off time. A query ends there, or at a lead time before them."""
        time, first_time = self.events.time, self.pairs.first_time
        assert time is not None
        for group in _CUTOFF_GROUPS:
            for quantile in group:
                window = [quantile, min(quantile + _LABEL_WINDOW, 1)]
                cutoff, end = map(int, np.quantile(first_time, window, method="higher"))
                is_label = (first_time >= cutoff) & (first_time <= end)
                users = self.rng.permutation(np.flatnonzero(np.bincount(self.pairs.user[is_label])))
                users, lengths = self._sample_queries(users[: self.max_users], is_label, cutoff)
                yield MaskingRound(
                    visible=self.histories.filter_events(torch.from_numpy(time < cutoff)),
                    source=self.histories,
                    users=torch.from_numpy(users),
                    lengths=torch.from_numpy(lengths),
                    labels=self._build_labels(is_label),
                    shares_similarity=quantile != group[0],
                    budget_fraction=_CUTOFF_BUDGET_FRACTION,
                )

    def iter_holdouts(self, task: Task) -> Iterator[MaskingRound]:
        """The labels are some of each user's target pairs, and a query is what remains."""
        events, pairs = self.events, self.pairs
        rank, size = pairs.compute_ranks(int(self.rng.integers(1 << 31)))
        phase = self.rng.random(len(events.users))[pairs.user]
        max_label_count = max(_MIN_LABEL_COUNT, _MAX_LABEL_FRACTION * len(pairs.keys))
        # Successive rounds continue in this order, so that every user is labeled equally often.
        user_order = self.rng.permutation(np.flatnonzero(np.bincount(pairs.user)))
        for round_index in count():
            offset = (phase + round_index * _GOLDEN_RATIO_CONJUGATE) % 1
            is_held_out, is_label = _mask_per_user(events, task, rank, size, offset)
            label_counts = np.bincount(pairs.user, is_label)[user_order]
            user_count = np.searchsorted(label_counts.cumsum(), max_label_count) + 1
            users = user_order[: min(user_count, self.max_users)]
            user_order = np.roll(user_order, -len(users))
            is_sampled = np.isin(pairs.user, users)
            is_held_out &= is_sampled
            part = assign_event_partitions(events, pairs, is_held_out.astype(np.int8))
            is_masked = part != Part.TRAIN
            if task.scope == "all":
                is_masked |= mark_members(events.compute_pair_keys(), pairs.keys[is_held_out])
            visible = self.histories.filter_events(torch.from_numpy(~is_masked))
            query_users = torch.from_numpy(users)
            query_users = query_users[visible.lengths[query_users] > 0]
            yield MaskingRound(
                visible=visible,
                source=visible,
                users=query_users,
                lengths=visible.lengths[query_users],
                labels=self._build_labels(is_label & is_sampled),
            )

    def _sample_queries(
        self, users: NDArray, is_label: Mask, cutoff: int
    ) -> tuple[NDArray, NDArray]:
        """Return the shuffled (user, event count) of each user's distinct, nonempty queries."""
        events, pairs = self.events, self.pairs
        label_time = np.full(len(events.users), np.iinfo(np.int64).max)
        np.minimum.at(label_time, pairs.user[is_label], pairs.first_time[is_label])
        end_times = [np.full(len(label_time), cutoff)]
        for low, high in _LEAD_TIME_RANGES:
            lead_time = np.exp(self.rng.uniform(math.log(low), math.log(high), len(label_time)))
            end_times.append(np.maximum(label_time - lead_time.astype(np.int64), cutoff))
        lengths = np.stack(
            [
                np.bincount(events.user[events.time < end[events.user]], minlength=len(end))[users]
                for end in end_times
            ]
        )
        draw, column = np.nonzero(np.diff(lengths, axis=0, prepend=0))
        order = self.rng.permutation(len(draw))
        return users[column[order]], lengths[draw[order], column[order]]

    def _build_labels(self, is_label: Mask) -> InteractionMatrix:
        keys = torch.from_numpy(self.pairs.keys[is_label]).unique_consecutive()
        return InteractionMatrix(keys, len(self.events.users), len(self.events.items))


def _mask_per_user(
    events: Events, task: Task, rank: NDArray, size: NDArray, offset: NDArray
) -> tuple[Mask, Mask]:
    """Return (masked pairs, label pairs). `offset` in [0, 1) is constant within a user."""
    if task.rule == "ratio":
        label_count = np.ceil(size / 4).astype(int)
    else:
        label_count = np.maximum(size // _PAIRS_PER_LABEL * (events.time is None), 1)
    if events.time is not None:
        # The cut-off is in the later half of the history, and every pair after it is masked.
        last_start = size - label_count
        start = last_start - (offset * np.maximum(last_start + 1, 2) / 2).astype(int)
        return rank >= start, (rank >= start) & (rank < start + label_count)
    is_label = (rank - (offset * size).astype(int)) % size < label_count
    return is_label.copy(), is_label
