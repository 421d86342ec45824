"""The features of a batch of queries that depend on their histories alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pygmbr.data.histories import UserHistories
from pygmbr.models.funnel.config import FeatureConfig, GraphName
from pygmbr.models.funnel.pairs import (
    EventArrays,
    PairTable,
    aggregate_pairs,
    compute_depths,
    select_last_values,
    sum_groups,
)
from pygmbr.ops.arrays import Floats, Indices, Mask

# In microseconds, the unit of `UserHistories.time`.
_MINUTE, _IMPUTED_EVENT_GAP = 60e6, 30_000_000
# The time constants of the decayed event counts, in minutes: 30 minutes, 3, 14 and 90 days.
_DECAY_MINUTES = np.array([30, 4320, 20_160, 129_600.0])
_RANK_DECAYS = np.array([0.5, 0.9])
# With times, neighbors and transitions are retrieved from this many of the latest pairs.
_NEIGHBOR_SOURCE_COUNT, _TRANSITION_SOURCE_COUNT = 32, 8


@dataclass(frozen=True)
class HistoryFeatures:
    """The feature matrices over `pairs` have a last row of zeros, for items outside the history.

    Attributes:
        table: every pair of the histories.
        is_kept, is_excluded: whether a pair of `table` is within `max_history_length`, and whether
            it has an excluded behavior.
        pairs: the kept pairs.
        padded_index: `(rows, longest history)` indices into `pairs`, padded with `len(pairs)`.
        padded_items: their items, padded with -1.
        message_features: propagated to similar items. Channel 0 is 1; the others are the later
            stages, the rating, and two recency decays.
        pair_features: the behaviors, counts, rating and ages of the pair.
        weight: higher for a stronger behavior and a later pair.
        retrieval_weights: the pair's weight in each of `retrieval_graph_names`.
        row_features: `(rows, features)`, the counts and ages of the whole history.
    """

    table: PairTable
    is_kept: Mask
    is_excluded: Mask
    pairs: PairTable
    padded_index: Indices
    padded_items: Indices
    message_features: Floats
    pair_features: Floats
    weight: Floats
    retrieval_weights: Floats
    row_features: Floats


def compute_history_features(
    histories: UserHistories, reference_time: Indices, config: FeatureConfig
) -> HistoryFeatures:
    events = EventArrays.from_histories(histories)
    if config.use_times and events.time is None:
        events = _impute_times(events, reference_time)
    if config.extended:
        # Truncation hashes the user to break ties, but equal histories must get equal lists.
        events = events._replace(user=np.zeros(len(events.user), np.int64))
    table, pair_of_event = aggregate_pairs(events, config)
    pairs, is_kept = table.truncate_rows(config.max_history_length)
    counts, stage_mask, row = pairs.counts, pairs.stage_mask, pairs.row

    features: list[NDArray] = [counts > 0, np.log(np.maximum(counts, 1))]
    messages: list[NDArray] = [np.ones(len(pairs)), stage_mask[:, 1:]]
    row_features = [np.log1p(_count_stages(table))]
    weight = compute_depths(stage_mask) / stage_mask.shape[1]
    if pairs.rating is not None:
        features.append(pairs.rating)
        messages.append((pairs.rating / 5) ** 4)
    if pairs.time is not None:
        assert events.time is not None
        latest = select_last_values(events.time, events.row, len(events.user))
        # A history that continues past the reference time is its own reference.
        idle_minutes = np.maximum(reference_time - latest, 0) / _MINUTE
        age, mean_rank = (latest[row] - pairs.time) / _MINUTE, _compute_mean_ranks(pairs)
        features += [np.log1p(age + idle_minutes[row]), np.log1p(age), np.log1p(mean_rank)]
        # The bound avoids subnormal numbers, which are slow.
        messages.append(np.maximum(_RANK_DECAYS ** mean_rank[:, None], 1e-20))
        weight /= np.sqrt(1 + mean_rank)
        if config.extended:
            event_age = (latest[events.row] - events.time) / _MINUTE
            per_pair, per_row = _compute_event_features(
                events, event_age, table, pair_of_event, config
            )
            features.append(per_pair[is_kept])
            row_features += [per_row, np.log1p(idle_minutes)]

    weights = _stack_padded([weight, *_compute_retrieval_weights(pairs, weight, config)])
    is_present = np.arange(pairs.lengths.max()) < pairs.lengths[:, None]
    padded_index, padded_items = (
        np.full(is_present.shape, len(pairs)),
        np.full(is_present.shape, -1),
    )
    padded_index[is_present], padded_items[is_present] = np.arange(len(pairs)), pairs.item
    return HistoryFeatures(
        table=table,
        is_kept=is_kept,
        is_excluded=table.counts[:, config.schema.is_excluded].any(1),
        pairs=pairs,
        padded_index=padded_index,
        padded_items=padded_items,
        message_features=_stack_padded(messages),
        pair_features=_stack_padded(features),
        weight=weights[:, 0],
        retrieval_weights=weights[:, 1:],
        row_features=np.column_stack(row_features).astype(np.float32),
    )


def _stack_padded(columns: list[NDArray]) -> Floats:
    """Join vectors and matrices side by side, and append a row of zeros."""
    matrix = np.column_stack(columns)
    padded = np.zeros((len(matrix) + 1, matrix.shape[1]), np.float32)
    padded[:-1] = matrix
    return padded


def _compute_retrieval_weights(
    pairs: PairTable, weight: NDArray, config: FeatureConfig
) -> list[NDArray]:
    """Return one vector per retrieval graph. Retrieval skips the neighbors of a weight of 0."""
    rank, stage_mask = pairs.recency_rank, pairs.stage_mask
    assert rank is not None
    if config.use_times and config.extended:
        weight = weight * (rank < _NEIGHBOR_SOURCE_COUNT)
    weights: dict[GraphName, NDArray] = {
        "cosine": weight,
        "target_later": weight * stage_mask[:, 1:].any(1),
        "target_target": weight * stage_mask[:, -1],
        "transition": weight * (rank < _TRANSITION_SOURCE_COUNT),
    }
    return [weights[name] for name in config.retrieval_graph_names]


def _impute_times(events: EventArrays, reference_time: Indices) -> EventArrays:
    """Treat events without times as one session that starts at `reference_time`."""
    index_in_row = np.arange(len(events.row)) - events.row.searchsorted(events.row)
    return events._replace(time=reference_time + _IMPUTED_EVENT_GAP * index_in_row)


def _count_stages(table: PairTable) -> Floats:
    """Count each row's pairs per stage, and its conversions per auxiliary stage."""
    mask = table.stage_mask
    indicators = np.concatenate([mask, mask[:, :-1] & mask[:, -1:]], 1)
    return sum_groups(indicators, table.row, len(table.user))


def _compute_event_features(
    events: EventArrays,
    age: NDArray,
    table: PairTable,
    pair_of_event: Indices,
    config: FeatureConfig,
) -> tuple[NDArray, NDArray]:
    """Return the features of single events, per pair and per row.

    They are the age of the first event, decayed counts, and the age of the last event of each
    stage. `age` is in minutes before the row's latest event.
    """
    stage, stage_count = config.schema.stage[events.behavior], config.schema.stage_count
    log_age = np.log1p(age)
    # The bound avoids subnormal numbers, which are slow.
    decays = np.exp(-np.minimum(age[:, None] / _DECAY_MINUTES, 30))
    decays[stage < stage_count - 1, 2:] = 0

    def aggregate_events(group: Indices, count: int) -> list[NDArray]:
        stage_ages = select_last_values(log_age, group * stage_count + stage, count * stage_count)
        return [
            select_last_values(log_age[::-1].copy(), group[::-1].copy(), count),
            np.log1p(sum_groups(decays, group, count)),
            stage_ages.reshape(count, stage_count),
        ]

    per_row = np.column_stack(aggregate_events(events.row, len(events.user)))
    # An item that was left out of the latest purchase is less likely to be in the next one.
    follows_target = select_last_values(log_age, pair_of_event, len(table)) < per_row[table.row, -1]
    return np.column_stack([*aggregate_events(pair_of_event, len(table)), follows_target]), per_row


def _compute_mean_ranks(pairs: PairTable) -> NDArray:
    """Average `recency_rank` over a row's pairs of equal time, whose order is unknown."""
    ordered = np.sort(pairs.priority)
    first, end = ordered.searchsorted(pairs.priority), ordered.searchsorted(pairs.priority, "right")
    return pairs.lengths.cumsum()[pairs.row] - (first + end + 1) / 2
