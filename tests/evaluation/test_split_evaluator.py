"""Discovery, the breakdowns, and another system's lists."""

from collections import Counter, defaultdict

import pandas as pd
import pyarrow as pa
import pytest
import torch

import pygmbr
from pygmbr.data.events import Part
from pygmbr.errors import PygmbrError
from pygmbr.evaluation.breakdowns import group_by_history_length, group_by_popularity
from tests.evaluation.reference import compute_scores, group_items, select_metrics
from tests.helpers import create_events, generate_rows, get_held_out_set

ROWS = [
    (str(user), str(item), behavior, time)
    for user, item, behavior, time in [
        *generate_rows(0, users=60, items=45, count=700),
        *generate_rows(1, users=10, items=20, count=400),
        ("new", 1, "buy", 999),
        (0, "novel", "buy", 999),
    ]
]


@pytest.fixture(scope="module")
def split():
    return pygmbr.split_events(create_events(ROWS))


def list_training_rows(split):
    return [row for row in ROWS if row[3] < split.start_times[0]]


def compute_full_rankings(fitted, users):
    rankings = defaultdict(list)
    for row in fitted.restrict_to_graph(fitted.trained.graph).recommend(users, k=99).to_pylist():
        rankings[row["user"]].append(row["item"])
    return rankings


def create_table(lists, first_rank=1):
    return pd.DataFrame(
        [(user, item, n) for user in lists for n, item in enumerate(lists[user], first_rank)],
        columns=["user", "item", "rank"],
    )


@pytest.mark.parametrize("model", ["ease", "recent"])
@pytest.mark.parametrize("minimum", [0, 8])
def test_discovery_matches_filtered_full_ranking(model, minimum):
    split = pygmbr.split_events(create_events(ROWS), min_user_events=minimum)
    fitted, labels = pygmbr.fit(model, split), get_held_out_set(split, Part.TEST)
    touched = {row[:2] for row in list_training_rows(split)}
    rankings = compute_full_rankings(fitted, list(group_items(labels)))
    lists = {u: [i for i in items if (u, i) not in touched] for u, items in rankings.items()}
    expected = compute_scores(lists, labels - touched, "discovery/")
    assert expected["discovery/hr@10"] > 0 and labels & touched
    assert select_metrics(pygmbr.evaluate(fitted, split), expected) == pytest.approx(expected)


def test_breakdowns_match_brute_force(split):
    fitted, labels = pygmbr.fit("ease", split), get_held_out_set(split, Part.TEST)
    lists = compute_full_rankings(fitted, list(group_items(labels)))
    rows = list_training_rows(split)
    histories, counts = group_items(row[:2] for row in rows), Counter(row[1] for row in rows)

    def get_popularity_group(item):
        share_above = sum(count for count in counts.values() if count > counts[item]) / len(rows)
        return ["head", "middle", "tail"][int(3 * share_above)] if item in counts else "new"

    expected = {}
    for name, low, high in [("0", 0, 0), ("1-4", 1, 4), ("5-19", 5, 19), ("20-99", 20, 99)]:
        pairs = {pair for pair in labels if low <= len(histories[pair[0]]) <= high}
        expected |= compute_scores(lists, pairs, f"history_length/{name}/")
    for name in ("head", "middle", "tail", "new"):
        pairs = {pair for pair in labels if get_popularity_group(pair[1]) == name}
        expected |= compute_scores(lists, pairs, f"item_popularity/{name}/")
    assert select_metrics(pygmbr.evaluate(fitted, split), expected) == pytest.approx(expected)


def test_groups_have_their_stated_bounds():
    def list_members(groups, values):
        return {name: values[mask].tolist() for name, mask in groups.items()}

    lengths = torch.tensor([0, 1, 4, 5, 19, 20, 99, 100])
    assert list_members(group_by_history_length(lengths), lengths) == {
        "0": [0],
        "1-4": [1, 4],
        "5-19": [5, 19],
        "20-99": [20, 99],
        "100+": [100],
    }
    items, counts = torch.arange(7), torch.tensor([3, 6, 3, 2, 2, 2])
    expected = {"head": [1], "middle": [0, 2], "tail": [3, 4, 5], "new": [6]}
    assert list_members(group_by_popularity(items, counts), items) == expected


def test_lists_of_model_get_its_frozen_metrics(split):
    fitted = pygmbr.fit("ease", split, protocol="refit")
    users = split.get_held_out(Part.TEST).users.ids.to_pylist()
    table = create_table(compute_full_rankings(fitted, users))
    expected = pygmbr.evaluate(fitted, split, replay_lead_times=[])
    assert pygmbr.evaluate_lists(table, split, protocol="refit") == pytest.approx(expected)


def test_lists_are_scored_as_given(split):
    labels = get_held_out_set(split, Part.TEST)
    first, second = [
        (user, item) for user, (item, *_) in group_items(labels).items() if user != "0"
    ][:2]
    lists = {
        "0": ["not in the log", "novel", "novel"],
        first[0]: ["gap", first[1]],
        second[0]: [*"abcdefghij", second[1]],
        "user without a label": ["1"],
    }
    table = create_table(lists).query("item != 'gap'").sample(frac=1, random_state=0)
    expected = compute_scores(lists | {"0": ["not in the log", "novel"]}, labels)
    metrics = pygmbr.evaluate_lists(table, split)
    assert select_metrics(metrics, expected) == pytest.approx(expected)
    assert metrics["hr@10"] * metrics["users"] == pytest.approx(2)
    assert metrics["hr@20"] * metrics["users"] == pytest.approx(3)


def test_formats_of_same_lists_give_same_metrics(split, tmp_path):
    lists = {str(user): [str((user + n) % 45) for n in range(10)] for user in range(60)}
    table = create_table(lists)
    expected = pygmbr.evaluate_lists(table, split)
    assert expected["hr@10"] > 0
    renamed = table.rename(columns={"user": "Customer ID", "item": "SKU", "rank": "Rank"})
    renamed.assign(score=0.5).to_csv(tmp_path / "a.csv", sep=";", index=False, encoding="utf-8-sig")
    table.to_parquet(tmp_path / "a.parquet")
    for variant in (
        create_table(lists, first_rank=0),
        table.astype(float),
        pa.Table.from_pandas(table.astype(int)),
        pd.concat([table, table]),
        tmp_path / "a.csv",
        str(tmp_path / "a.parquet"),
    ):
        assert pygmbr.evaluate_lists(variant, split) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"user": ["0"], "item": ["1"], "score": [1]}, "one column named 'rank'"),
        ({"user": ["0"], "item": ["1"], "rank": [0.5]}, "rank as a non-negative integer"),
        ({"user": ["0", None], "item": ["1", "2"], "rank": [1, 2]}, "expected the user"),
        ({"user": ["u0"], "item": ["1"], "rank": [1]}, "none of the .* users.*'u0'"),
        ({"user": ["0"], "item": ["sku-1"], "rank": [1]}, "none of the .* items.*'sku-1'"),
        ({"user": ["0", "0"], "item": ["1", "2"], "rank": [1, 1]}, "several items at one rank"),
        ({name: pa.array([], pa.int64()) for name in ("user", "item", "rank")}, "no rows"),
    ],
)
def test_invalid_lists_raise(split, columns, message):
    with pytest.raises(PygmbrError, match=message):
        pygmbr.evaluate_lists(pa.table(columns), split)
