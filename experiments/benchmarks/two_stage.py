"""The usual two-stage recommender, as a reference for Funnel: candidates, then LightGBM.

    python experiments/benchmarks/two_stage.py retailrocket --part validation

Candidates are the user's latest items, their neighbors in three co-visitation graphs, and the
trending items. One classifier ranks them, trained on earlier time windows at mixed lead times
(LambdaMART is no better on validation). It reads only the events before the scored part and, in
replay, the user's own later ones. Of pygmbr it uses the split and `evaluate_lists`.
"""

import argparse
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow as pa
from scipy import sparse
from whole_logs import LEAD_TIMES, LOGS, get_dataset_options

import pygmbr
from pygmbr import Events, Part, Split

HOUR = 3600 * 10**6
LIST_LENGTH = 10
QUERY_BATCH_SIZE = 2000
HALF_LIVES_HOURS = (6, 48, 336)


@dataclass(frozen=True)
class Options:
    """The defaults were chosen on the validation part of the three logs."""

    history_candidates: int = 50
    neighbor_candidates: int = 40
    trending_candidates: int = 60
    neighbors_per_item: int = 50
    factor_count: int = 32
    max_windows: int = 6
    users_per_window: int = 4000
    max_training_users: int = 12_000
    negative_rate: float = 0.3
    tree_count: int = 150
    leaf_count: int = 31
    learning_rate: float = 0.06


@dataclass(frozen=True)
class Log:
    """Events sorted by user and time. `is_target` is per event."""

    events: Events
    is_target: np.ndarray

    @classmethod
    def from_split(cls, split: Split) -> Log:
        events = split.events
        events = events.take(np.lexsort((events.behavior, events.time, events.user)))
        return cls(events, events.get_behavior_mask(split.task.target))

    def take(self, rows: np.ndarray) -> Log:
        return Log(self.events.take(rows), self.is_target[rows])

    def find_first_targets(self) -> Events:
        """Return the earliest event of each target pair."""
        targets = self.events.take(self.is_target)
        return targets.take(np.unique(targets.compute_pair_keys(), return_index=True)[1])


@dataclass(frozen=True)
class ItemStatistics:
    """What is known about the items at `cutoff`."""

    cutoff: int
    features: np.ndarray
    trending_items: np.ndarray
    graphs: list[sparse.csr_array]
    factors: np.ndarray

    @classmethod
    def from_log(cls, log: Log, cutoff: int, options: Options) -> ItemStatistics:
        log = log.take(log.events.time < cutoff)
        events, item_count = log.events, len(log.events.items)
        age_hours = (cutoff - events.time) / HOUR
        columns, trend = [], np.zeros(item_count)
        for half_life in (*HALF_LIVES_HOURS, np.inf):
            decay = np.exp2(-age_hours / half_life)
            counts = [
                np.bincount(events.item, decay * mask, item_count)
                for mask in (log.is_target, ~log.is_target)
            ]
            # Shares are comparable between cut-offs, unlike counts.
            columns += [count / max(count.sum(), 1e-9) for count in counts]
            if half_life == HALF_LIVES_HOURS[1]:
                trend = columns[-2] + 0.5 * columns[-1]
        target_counts, auxiliary_counts = counts
        prior = target_counts.sum() / len(events)
        columns.append((target_counts + 10 * prior) / (target_counts + auxiliary_counts + 10))
        for reduce in (np.fmin, np.fmax):
            columns.append(np.full(item_count, np.nan))
            reduce.at(columns[-1], events.item, age_hours)
        columns.append(trend)

        is_any = np.ones(len(events), dtype=bool)
        targets = log.take(log.is_target)
        graphs = [
            count_covisits(events, is_any, 5, 1, options),
            count_covisits(events, log.is_target, 20, 48, options),
            count_covisits(targets.events, targets.is_target, 15, 336, options),
        ]
        trending_items = np.argsort(-trend, kind="stable")[: options.trending_candidates]
        features = np.stack(columns, 1).astype(np.float32)
        return cls(cutoff, features, trending_items, graphs, compute_factors(events, options))


def compute_factors(events: Events, options: Options) -> np.ndarray:
    """Return unit item vectors from a randomized SVD of the degree-normalized interactions."""
    user_degree, item_degree = (
        np.bincount(c).astype(np.float32) for c in (events.user, events.item)
    )
    events = events.take(user_degree[events.user] > 1)
    weight = (user_degree[events.user] + 5) ** -0.5 * (item_degree[events.item] + 20) ** -0.25
    _, user = np.unique(events.user, return_inverse=True)
    matrix = sparse.csr_array((weight, (user, events.item)), (user.max() + 1, len(events.items)))
    shape = len(events.items), options.factor_count
    factors = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    for _ in range(6):
        factors = matrix.T @ (matrix @ factors)
        # Whitening by the Gram matrix orthonormalizes, at a fraction of the cost of QR.
        values, vectors = np.linalg.eigh((factors.T @ factors).astype(np.float64))
        factors = factors @ (vectors / values.clip(1e-9) ** 0.5).astype(np.float32)
    return factors / (np.linalg.norm(factors, axis=1, keepdims=True) + 1e-9)


def count_covisits(
    events: Events, is_destination: np.ndarray, max_distance: int, gap_hours: int, options: Options
) -> sparse.csr_array:
    """Link each destination event's item with those of the user's nearby events, in both orders.

    A link's weight halves at a time gap of `gap_hours`, and is normalized by item degrees.
    """
    item_count = len(events.items)
    destinations = np.flatnonzero(is_destination)
    links = []
    for direction in (-1, 1):
        rows = destinations
        for distance in range(1, max_distance + 1):
            others = rows + direction * distance
            is_kept = (others >= 0) & (others < len(events))
            is_kept &= events.user.take(others, mode="clip") == events.user[rows]
            rows, others = rows[is_kept], others[is_kept]
            gap = np.abs(events.time[rows] - events.time[others]).astype(np.float32)
            weight = (events.item[rows] != events.item[others]) / (1 + gap / (gap_hours * HOUR))
            links.append((weight, events.item[others], events.item[rows]))
    weight, source, destination = (np.concatenate(column) for column in zip(*links, strict=True))
    graph = sparse.csr_array((weight, (source, destination)), shape=(item_count, item_count))
    graph.eliminate_zeros()
    degree = np.bincount(events.item, minlength=item_count).astype(np.float32) + 5
    graph.data /= degree[graph.indices] ** 0.25 * degree.repeat(np.diff(graph.indptr)) ** 0.5
    return keep_largest(graph, options.neighbors_per_item)


def keep_largest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Return the `count` largest entries of each row."""
    matrix = matrix.copy()
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(values, -count)[:-count]] = 0
    matrix.eliminate_zeros()
    return matrix


def rank_within_rows(row: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Return each entry's 0-based rank in its row, by descending score. `row` is sorted."""
    rank = np.empty(len(row), dtype=np.int64)
    rank[np.lexsort((-score, row))] = np.arange(len(row)) - np.searchsorted(row, row)
    return rank


def create_candidates(
    log: Log, starts: np.ndarray, ends: np.ndarray, statistics: ItemStatistics, options: Options
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (query, item, features) for the histories `log[starts[q]:ends[q]]`, by query."""
    item_count, query_count, lengths = len(log.events.items), len(starts), ends - starts
    shape = query_count, item_count
    query = np.arange(query_count).repeat(lengths)
    later_count = lengths.cumsum()[query] - 1 - np.arange(len(query))
    history = log.take(ends[query] - 1 - later_count)
    events = history.events
    last_time = np.where(lengths > 0, log.events.time[ends - 1], np.nan)
    # The query time would reveal the lead time, so ages are relative to the latest known time.
    age_hours = (np.fmax(last_time, statistics.cutoff)[query] - events.time) / HOUR
    gap_hours = (last_time[query] - events.time) / HOUR

    keys, pair = np.unique(query * item_count + events.item, return_inverse=True)
    pair_query, pair_item = np.divmod(keys, item_count)
    last_event = np.zeros(len(keys), dtype=np.int64)
    np.maximum.at(last_event, pair, np.arange(len(pair)))
    recency_rank = rank_within_rows(pair_query, last_event)
    behavior_masks = [events.behavior == code for code in range(len(events.behaviors))]
    dwell_hours = np.where(later_count > 0, gap_hours - np.roll(gap_hours, -1), np.nan)
    pair_columns = [
        recency_rank,
        *(values[last_event] for values in (age_hours, gap_hours, dwell_hours, events.behavior)),
        *(np.bincount(pair, mask, len(keys)) for mask in behavior_masks),
        *(np.bincount(pair, 1 / (1 + gap_hours / h), len(keys)) for h in (0.25, 24)),
        np.bincount(pair, minlength=len(keys)) / lengths[pair_query],
    ]
    is_bought = np.bincount(pair, history.is_target, len(keys)) > 0
    is_recent = recency_rank < options.history_candidates

    def create_profile(weight: np.ndarray) -> sparse.csr_array:
        entries = weight[is_recent].astype(np.float32)
        profile = sparse.csr_array((entries, (pair_query[is_recent], pair_item[is_recent])), shape)
        profile.eliminate_zeros()
        return profile

    session_graph, to_target_graph, target_graph = statistics.graphs
    recency_profile = create_profile(1 / (1 + recency_rank / 3))
    scores = [
        recency_profile @ session_graph,
        recency_profile @ to_target_graph,
        create_profile(is_bought / (1 + recency_rank / 30)) @ target_graph,
        create_profile(recency_rank == 0) @ session_graph,
    ]
    neighbors = keep_largest(scores[0] + scores[1] + scores[2], options.neighbor_candidates).tocoo()
    sources = [
        keys[is_recent],
        neighbors.row.astype(np.int64) * item_count + neighbors.col,
        np.add.outer(np.arange(query_count) * item_count, statistics.trending_items).ravel(),
    ]
    candidates = np.setdiff1d(np.concatenate(sources), keys[is_bought])
    candidates.sort()
    row, item = np.divmod(candidates, item_count)

    # The last row stands for a candidate outside the history.
    pair_features = np.vstack([np.stack(pair_columns, 1), np.full(len(pair_columns), np.nan)])
    pair_index = np.searchsorted(keys, candidates)
    pair_index[np.append(keys, -1)[pair_index] != candidates] = -1
    query_columns = [
        (last_time - statistics.cutoff) / HOUR,
        np.bincount(pair_query, minlength=query_count),
        np.where(lengths > 0, log.events.behavior[ends - 1], np.nan),
        *(np.bincount(query, mask, query_count) for mask in behavior_masks),
        np.bincount(query, gap_hours < 1, query_count),
    ]
    score_columns = []
    for matrix in scores:
        matrix.sort_indices()
        score = matrix[row, item]
        maximum = np.zeros(query_count, dtype=np.float32)
        np.maximum.at(maximum, row, score)
        score_columns += [score, score / (maximum[row] + 1e-9)]
    factors = statistics.factors
    for weight in (1 / (1 + recency_rank / 3), is_bought):
        profile = sparse.csr_array((weight.astype(np.float32), (pair_query, pair_item)), shape)
        vectors = profile @ factors
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
        score_columns.append(np.einsum("ij,ij->i", vectors[row], factors[item]))
    blocks = [
        pair_features.astype(np.float32)[pair_index],
        np.stack(query_columns, 1).astype(np.float32)[row],
        np.stack(score_columns, 1),
        statistics.features[item],
    ]
    return row, item, np.hstack(blocks)


def find_histories(
    log: Log, labels: Events, cutoff: int
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the labels' users, their histories' starts in `log`, and the ends by lead time."""
    events = log.events
    users = np.unique(labels.user)
    label_time = np.full(len(events.users), np.iinfo(np.int64).max)
    np.minimum.at(label_time, labels.user, labels.time)
    starts, time_to_label = (
        np.searchsorted(events.user, users),
        label_time[events.user] - events.time,
    )
    is_stored = events.time < cutoff
    masks = {"frozen": is_stored} | {
        name: is_stored | (time_to_label > seconds * 10**6) for name, seconds in LEAD_TIMES.items()
    }
    ends = {
        name: starts + np.bincount(events.user[mask], minlength=len(events.users))[users]
        for name, mask in masks.items()
    }
    return users, starts, ends


def iter_training_batches(
    log: Log, cutoff: int, options: Options
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (features, labels). Each window holds a ninth of the target pairs."""
    log, rng = log.take(log.events.time < cutoff), np.random.default_rng(0)
    targets, item_count = log.find_first_targets(), len(log.events.items)
    quantiles = 1 - np.arange(options.max_windows + 1) / 9
    remaining_users = options.max_training_users
    for end, start in pairwise(np.quantile(targets.time, quantiles, method="higher")):
        if remaining_users <= 0:
            break
        labels = targets.take((targets.time >= start) & (targets.time < end))
        statistics = ItemStatistics.from_log(log, start, options)
        users, starts, ends = find_histories(log, labels, start)
        sample = rng.permutation(len(users))[: options.users_per_window]
        remaining_users -= len(sample)
        # One query per distinct history of a user.
        queries = np.unique(
            np.concatenate([np.stack([sample, e[sample]], 1) for e in ends.values()]), axis=0
        )
        for offset in range(0, len(queries), QUERY_BATCH_SIZE):
            index, batch_ends = queries[offset : offset + QUERY_BATCH_SIZE].T
            row, item, features = create_candidates(
                log, starts[index], batch_ends, statistics, options
            )
            keys = users[index][row].astype(np.int64) * item_count + item
            is_positive = np.isin(keys, labels.compute_pair_keys())
            is_kept = is_positive | (rng.random(len(row)) < options.negative_rate)
            is_kept &= np.bincount(row, is_positive)[row] > 0
            yield features[is_kept], is_positive[is_kept]


def train_ranker(log: Log, cutoff: int, options: Options) -> lightgbm.Booster:
    batches = zip(*iter_training_batches(log, cutoff, options), strict=True)
    features, labels = map(np.concatenate, batches)
    parameters = {
        "objective": "binary",
        "num_leaves": options.leaf_count,
        "learning_rate": options.learning_rate,
        "min_data_in_leaf": 100,
        "lambda_l2": 10,
        "feature_fraction": 0.6,
        "max_bin": 63,
        "force_col_wise": True,
        "deterministic": True,
        "verbosity": -1,
    }
    dataset = lightgbm.Dataset(features, labels.astype(np.float32))
    return lightgbm.train(parameters, dataset, options.tree_count)


def iter_lists(
    ranker: lightgbm.Booster, log: Log, labels: Events, statistics: ItemStatistics, options: Options
) -> Iterator[tuple[str, pa.Table]]:
    """Yield the lists of the labels' users: frozen, and then at each lead time."""
    users, starts, ends_by_name = find_histories(log, labels, statistics.cutoff)
    top_items, previous_ends = np.full((len(users), LIST_LENGTH), -1), -1
    for name, ends in ends_by_name.items():
        changed = np.flatnonzero(ends != previous_ends)
        top_items[changed], previous_ends = -1, ends
        for offset in range(0, len(changed), QUERY_BATCH_SIZE):
            batch = changed[offset : offset + QUERY_BATCH_SIZE]
            row, item, features = create_candidates(
                log, starts[batch], ends[batch], statistics, options
            )
            rank = rank_within_rows(row, ranker.predict(features))
            is_top = rank < LIST_LENGTH
            top_items[batch[row[is_top]], rank[is_top]] = item[is_top]
        row, rank = np.nonzero(top_items >= 0)
        user_ids, item_ids = log.events.users.ids, log.events.items.ids
        columns = user_ids.take(users[row]), item_ids.take(top_items[row, rank]), rank + 1
        yield name, pa.table(columns, names=["user", "item", "rank"])


def evaluate_two_stage(split: Split, part: Part, options: Options) -> dict[str, dict[str, float]]:
    """Train on the events before `part`. Return its metrics, and each step's CPU seconds."""
    start_time = time.process_time()
    log, cutoff = Log.from_split(split), split.start_times[part - 1]
    ranker = train_ranker(log, cutoff, options)
    statistics = ItemStatistics.from_log(log, cutoff, options)
    seconds = {"train": time.process_time() - start_time}
    targets = log.find_first_targets()
    lists = dict(iter_lists(ranker, log, targets.take(targets.part == part), statistics, options))
    seconds["rank"] = time.process_time() - start_time - seconds["train"]
    metrics, protocol = {}, "refit" if part == Part.TEST else "holdout"
    for name, table in lists.items():
        scores = pygmbr.evaluate_lists(table, split, part, protocol)
        prefix = "" if name == "frozen" else f"replay/{name}/"
        metrics |= {prefix + metric: scores[metric] for metric in ("users", "hr@10", "ndcg@10")}
    seconds["evaluate"] = time.process_time() - start_time - sum(seconds.values())
    return {part.name.lower(): metrics, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", choices=LOGS)
    parser.add_argument("--part", choices=["validation", "test"], default="test")
    parser.add_argument("--output", type=Path, help="a JSON file for the result")
    arguments = parser.parse_args()
    split = pygmbr.load_dataset("file", "time", **get_dataset_options(arguments.log))
    text = json.dumps(evaluate_two_stage(split, Part[arguments.part.upper()], Options()), indent=2)
    print(text)
    if arguments.output:
        arguments.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
