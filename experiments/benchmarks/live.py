"""Live recommendations of a saved model: session latency, the HTTP server, and similar items.

`--events` is the log that the model was trained on. The comparisons are with implicit's ALS on the
same log, in the environment of `peers.txt`.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch
from live_load import measure_server
from timing import K, describe_hardware, measure_median_seconds

import pygmbr
from pygmbr import Events, Recommender
from pygmbr.data.vocabulary import Vocabulary

PARTS = ("session", "http", "similar", "scale")
SESSION_LENGTH, SESSION_COUNT, QUERY_ITEM_COUNT = 5, 1000, 1000
# In a copy of the log. Exact copies would add no new pair of co-occurring items.
RESAMPLED_FRACTION = 0.2


def sample_sessions(events: Events) -> np.ndarray:
    """Return the rows of the last `SESSION_LENGTH` events of random users who have as many."""
    order = np.lexsort((events.time, events.user))
    counts = np.bincount(events.user)
    ends = np.random.default_rng(0).permutation(np.cumsum(counts)[counts >= SESSION_LENGTH])
    return order[ends[:SESSION_COUNT, None] + np.arange(-SESSION_LENGTH, 0)]


def format_sessions(events: Events, sessions: np.ndarray) -> list[list[dict]]:
    """Return the sessions as a shop would send them, moved to just after the log's end."""
    seconds = events.time[sessions] // 10**6
    seconds += events.time.max() // 10**6 + 1 - seconds[:, :1]
    return [
        [
            {
                "item": events.items.ids[events.item[row]].as_py(),
                "behavior": events.behaviors[events.behavior[row]],
                "time": time,
            }
            for row, time in zip(rows, times, strict=True)
        ]
        for rows, times in zip(sessions, seconds.tolist(), strict=True)
    ]


def list_popular_items(events: Events) -> np.ndarray:
    """Return the items with the most events of the most frequent behavior, such as views."""
    is_view = events.behavior == np.bincount(events.behavior).argmax()
    return np.argsort(-np.bincount(events.item[is_view]), kind="stable")[:QUERY_ITEM_COUNT]


def run_implicit(python: Path, events: Events, sessions: np.ndarray, directory: Path) -> dict:
    """Train ALS on each pair's number of events. Return its latency and its similar lists."""
    session_indices = np.arange(len(sessions)).repeat(SESSION_LENGTH)
    for name, rows, columns in (
        ("interactions", events.user, events.item),
        ("sessions", session_indices, events.item[sessions.ravel()]),
    ):
        counts, shape = np.ones(len(rows), np.float32), (rows.max() + 1, len(events.items))
        matrix = scipy.sparse.csr_matrix((counts, (rows, columns)), shape)
        scipy.sparse.save_npz(directory / name, matrix, compressed=False)
    np.save(directory / "query_items", list_popular_items(events))
    command = [python.absolute(), Path(__file__).absolute().with_name("live_worker.py"), str(K)]
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    output = subprocess.check_output(command, cwd=directory, env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def measure_session_seconds(recommender: Recommender, sessions: list[list[dict]]) -> float:
    recommender.build_indexes()
    remaining = iter(sessions)
    return measure_median_seconds(
        lambda: recommender.recommend_for_session(next(remaining), k=K), len(sessions), 0
    )


def copy_events(events: Events, copy_count: int) -> Events:
    """Return copies of the log with new users, and with some items redrawn by popularity."""
    rng, user_count = np.random.default_rng(0), len(events.users)
    copies = events.take(np.tile(np.arange(len(events)), copy_count))
    is_resampled = rng.random(len(copies)) < RESAMPLED_FRACTION
    copies.item[is_resampled] = rng.choice(events.item, is_resampled.sum())
    offsets = (np.arange(copy_count, dtype=np.int32) * user_count).repeat(len(events))
    numbers = pa.array(np.arange(copy_count * user_count)).cast(pa.large_string())
    ids = pc.utf8_replace_slice(numbers, 0, 0, "copy")
    return replace(copies, users=Vocabulary(ids), user=copies.user + offsets, notes=())


def describe_similar_lists(lists: dict[str, list[str]], categories: dict[str, set]) -> str:
    """A listed item without a category counts as one of another category."""
    counts = Counter(item for items in lists.values() for item in items)
    is_same = [
        not categories[query].isdisjoint(categories.get(item, ()))
        for query, items in lists.items()
        if query in categories
        for item in items
    ]
    return (
        f"{counts.total() / len(lists):.1f} items a list, {np.mean(is_same):.1%} of them in the "
        f"query's category; one item is in up to {max(counts.values()) / len(lists):.1%} of lists"
    )


def compare_similar_items(
    recommender: Recommender, events: Events, peer: dict, column: str
) -> None:
    attributes = events.item_attributes
    encoded, categories = attributes.encode_column(column), {}
    for item, code in zip(
        attributes.items.ids.take(encoded.rows).to_pylist(), encoded.codes, strict=True
    ):
        categories.setdefault(item, set()).add(code)
    queries = events.items.ids.take(list_popular_items(events)).to_pylist()
    lists = {query: [] for query in queries}
    for row in recommender.find_similar_items(queries, K).to_pylist():
        lists[row["query_item"]].append(row["item"])
    peer_lists = (events.items.ids.take(items).to_pylist() for items in peer["lists"])
    print(f"Similar items of the {len(queries):,} most viewed")
    print("  pygmbr:", describe_similar_lists(lists, categories))
    print(
        "  implicit:",
        describe_similar_lists(dict(zip(queries, peer_lists, strict=True)), categories),
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model-dir", type=Path, required=True)
    parser.add_argument("--events", type=Path, required=True, help="a log with times")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers-python", type=Path, help="for session and similar")
    parser.add_argument("--items", type=Path, help="for similar: a table with the categories")
    parser.add_argument("--category-column", default="categoryid")
    parser.add_argument("--seconds", type=float, default=300, help="the duration of http")
    parser.add_argument("--scale", type=int, default=10, help="the longer log's relative length")
    arguments = parser.parse_args()
    if {"session", "similar"} & {*arguments.parts} and not arguments.peers_python:
        parser.error("the parts session and similar need --peers-python")
    if "similar" in arguments.parts and not arguments.items:
        parser.error("the part similar needs --items")
    return arguments


def run_parts(arguments: argparse.Namespace, directory: Path) -> None:
    recommender = pygmbr.load(arguments.model_dir)
    events = pygmbr.read_events(arguments.events, **recommender.artifact.reader_options)
    print(describe_hardware(), recommender, events, sep="\n", flush=True)
    rows = sample_sessions(events)
    sessions = format_sessions(events, rows)
    get_peer_results = cache(partial(run_implicit, arguments.peers_python, events, rows, directory))

    if "session" in arguments.parts:
        peer, seconds = get_peer_results(), measure_session_seconds(recommender, sessions)
        print(
            f"A session of {SESSION_LENGTH} events: median {1e3 * seconds:.2f} ms; implicit's ALS "
            f"{peer['options']}: {1e3 * peer['seconds']:.2f} ms, "
            f"{peer['seconds'] / seconds:.1f} times as long",
            flush=True,
        )
    if "similar" in arguments.parts:
        described = pygmbr.add_item_attributes(events, arguments.items)
        compare_similar_items(recommender, described, get_peer_results(), arguments.category_column)
    if "http" in arguments.parts:
        # One more event gives the second model another version.
        recommender.with_events(copy_events(events.take(rows[0, :1]).compact_ids(), 1)).save(
            directory / "other"
        )
        users = events.users.ids.take(events.user[rows[:, 0]]).to_pylist()
        # Every second request also names a user, whose stored history is added.
        bodies = [
            {"events": session, "k": K} | ({"user": user} if index % 2 else {})
            for index, (session, user) in enumerate(zip(sessions, users, strict=True))
        ]
        measure_server(
            [arguments.model_dir, directory / "other"], bodies, arguments.seconds, directory
        )
    if "scale" in arguments.parts:
        extended = recommender.with_events(copy_events(events, arguments.scale - 1))
        seconds, extended_seconds = (
            measure_session_seconds(r, sessions) for r in (recommender, extended)
        )
        print(
            f"A session with a log {arguments.scale} times as long, {extended}: median "
            f"{1e3 * extended_seconds:.2f} ms, {extended_seconds / seconds:.2f} times "
            f"the {1e3 * seconds:.2f} ms of the original"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_parts(parse_arguments(), Path(temporary_directory))
