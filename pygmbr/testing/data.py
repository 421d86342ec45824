"""The generated data of the contract tests."""

from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from pygmbr.data.events import Events
from pygmbr.data.graph import BehaviorGraph, build_graph
from pygmbr.data.split import Split
from pygmbr.data.task import Task
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.datasets.loading import load_dataset

EMPTY_BEHAVIOR = "never"


@cache
def load_demo_split(user_count: int = 300, item_count: int = 120) -> Split:
    return load_dataset("demo", users=user_count, items=item_count)


def create_irregular_graph(behaviors: tuple[str, ...], target: tuple[str, ...]) -> BehaviorGraph:
    """Return a graph with isolated nodes and one user who has every item.

    `EMPTY_BEHAVIOR` gets no edges.
    """
    rng, user_count, item_count, event_count = np.random.default_rng(0), 20, 25, 150
    codes = [code for code, name in enumerate(behaviors) if name != EMPTY_BEHAVIOR]
    weights = 1 / np.arange(1, len(codes) + 1)
    user = [*rng.integers(user_count, size=event_count), *[user_count] * (item_count + 1)]
    item = [*rng.integers(item_count, size=event_count), *range(item_count), 0]
    behavior = [*rng.choice(codes, event_count, p=weights / weights.sum())]
    behavior += [codes[0]] * item_count + [codes[-1]]
    users, user_index = Vocabulary.encode(pa.array(map(str, user)))
    items, item_index = Vocabulary.encode(pa.array(map(str, item)))
    columns = user_index, item_index, np.array(behavior, np.uint8)
    events = Events(users, items, behaviors, *columns, time=rng.integers(1000, size=len(user)))
    return build_graph(events, Task(target, target, {}, "leave_one_out"))


def write_pair_files(directory: Path, has_validation: bool, permute_test: bool) -> None:
    """Write the files of `dataset=folder`.

    Every user has viewed their test item. With `permute_test`, each gets another user's test item,
    with which they have no event.
    """
    rng, user_count = np.random.default_rng(0), 40
    items = np.stack([rng.choice(200, 7, replace=False) for _ in range(user_count)])
    test = items[:, 6:]
    if permute_test:
        rotations = (np.roll(test, shift, axis=0) for shift in range(1, user_count))
        test = next(rotated for rotated in rotations if not (rotated == items).any())
    files = {"view": items, "cart": items[:, :4], "buy": items[:, :3], "test": test}
    if has_validation:
        files["validation"] = items[:, 5:6]
    directory.mkdir()
    for name, rows in files.items():
        lines = (f"{user} {item}\n" for user, row in enumerate(rows) for item in row)
        (directory / f"{name}.txt").write_text("".join(lines))
