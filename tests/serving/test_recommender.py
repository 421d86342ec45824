from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from pygmbr import Part, PygmbrError, evaluate, fit, load, refit, split_events
from pygmbr.evaluation.evaluator import Evaluator
from pygmbr.ranking.ranker import Ranker
from pygmbr.serving import recommender as module
from pygmbr.serving import tables
from tests.helpers import create_events, generate_rows
from tests.serving.helpers import (
    FAST_TRAINING,
    ROWS,
    ExplainingPopularity,
    create_frame,
    get_sources,
    group_items,
    list_event_rows,
)


@pytest.mark.parametrize("seed", range(4))
def test_lists_match_full_sort(recommender, split, seed):
    rng, ranker = np.random.default_rng(seed), recommender.ranker
    items = recommender.items.ids.to_pylist()
    allow, deny = (set(rng.choice(items, size).tolist()) for size in (10 * seed + 8, 5))
    scores = ranker.model.score(ranker.encoding, torch.arange(ranker.known_user_count)).tolist()
    rows = dict(zip(recommender.users.ids.to_pylist(), scores, strict=True))
    rows["unknown"] = ranker.popularity.tolist()
    bought = {(u, i) for u, i, b in list_event_rows(split.events) if b == "buy"}
    expected = {}
    for user, row in rows.items():
        ordered = [items[i] for i in sorted(range(len(items)), key=lambda i: -row[i])]
        expected[user] = [i for i in ordered if i in allow - deny and (user, i) not in bought][:7]

    table = recommender.recommend(rows, k=7, allow=allow, deny=deny)
    assert group_items(table) == {user: listed for user, listed in expected.items() if listed}
    assert {user for user, source in get_sources(table).items() if source == "popular"} == {
        "unknown"
    }


def test_accepts_any_id_container_and_deduplicates():
    model = fit("visited", split_events(create_events(generate_rows())), **FAST_TRAINING)
    expected = model.recommend(["3", "1"])
    assert list(get_sources(expected).items()) == [("3", "model"), ("1", "model")]
    ids = [3, 1, 3]
    for users in (ids, iter(ids), [3, "1", "3"], np.array(ids), pd.Series(ids), pl.Series(ids)):
        assert model.recommend(users).equals(expected)
    for users in (
        [" 3", "1.0", "3\t"],
        np.float32(ids),
        pd.Series(ids, dtype=float),
        [3.0, Decimal(1)],
    ):
        assert model.recommend(users).equals(expected)
    assert model.recommend(pa.chunked_array([ids])).equals(expected)
    assert model.recommend(10).equals(model.recommend("10"))
    assert get_sources(model.recommend("03")) == {"03": "popular"}


@pytest.mark.parametrize("item_format", ["{}", "{}.0", " {}"])
def test_allow_and_deny_match_any_spelling_of_an_id(item_format):
    rows = [(user, item_format.format(item), *rest) for user, item, *rest in generate_rows()]
    model = fit("popularity", split_events(create_events(rows)), **FAST_TRAINING)
    table = model.recommend("unknown", allow=["3 ", "4.0", 5, 6.0], deny=[" 4", "5.00"])
    assert set(table["item"].to_pylist()) == {item_format.format(item) for item in (3, 6)}


@pytest.mark.parametrize("name", ["visited", "mfbpr"])
@pytest.mark.parametrize(("rule", "protocol"), [("time", "holdout"), ("leave_one_out", "refit")])
def test_lists_exclude_held_out_events_and_metrics_do_not(name, rule, protocol, tmp_path):
    rows = [*ROWS, ("late", "i1", "buy", 999)]
    split = split_events(create_events(rows), rule=rule, exclude=["cart", "buy"])
    fitted = fit(name, split, protocol, **FAST_TRAINING)
    fitted.save(tmp_path)
    trained, items = fitted.trained, set(fitted.items.ids.to_pylist())
    expected = {user: set(items) for user, *_ in rows}
    for user, item, behavior, _ in rows:
        if behavior != "view":
            expected[user].discard(item)
    evaluator = Evaluator(split.get_held_out(Part.TEST), trained.graph)
    expected_metrics = evaluator(Ranker.from_graph(trained.model, trained.graph)).metrics
    assert expected_metrics["hr@10"] > 0
    for model in (fitted, load(tmp_path)):
        assert evaluate(model, split).items() >= expected_metrics.items()
        for candidate in (model, model.with_events(create_frame([("late", "i2", "view")]))):
            actual = group_items(candidate.recommend(k=99))
            assert {user: set(listed) for user, listed in actual.items()} == expected


def test_empty_users_or_allow_returns_empty_table(recommender):
    schema = recommender.recommend().schema
    assert schema.names == ["user", "item", "rank", "score", "source"]
    for table in (recommender.recommend([]), recommender.recommend(allow=[])):
        assert (len(table), table.schema) == (0, schema)
    assert recommender.recommend(deny=[]).equals(recommender.recommend())


def test_large_k_returns_all_remaining_items(visited):
    assert len(visited.recommend("unknown", k=10**12)) == len(visited.items)


def test_batches_concatenate_to_table(visited, monkeypatch):
    complete = visited.recommend(k=3)
    monkeypatch.setattr(module, "_BATCH_ROW_COUNT", 20)
    batches = list(visited.batches(k=3))
    assert max(map(len, batches)) == 18
    assert pa.concat_tables(batches).equals(complete)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"users": [1.5]}, "users takes ids"),
        ({"users": ["u1", None]}, "users takes ids"),
        ({"users": np.float32([2**24])}, "users takes ids"),
        ({"users": 2.0**53}, "users takes ids"),
        ({"deny": True}, "deny takes ids"),
        ({"allow": pd.DataFrame({"item": ["i1"]})}, "not a table"),
        ({"explain": True, "users": []}, "visited cannot explain"),
    ],
)
def test_invalid_arguments_raise_before_first_batch(visited, arguments, message):
    with pytest.raises(PygmbrError, match=message):
        visited.batches(**arguments)


def test_logs_unknown_denied_items(visited, log_capture):
    visited.recommend("u1", deny=["i1", "I2"])
    assert "1 of the 2 items are unknown to the model, such as 'I2'" in log_capture.text


@pytest.mark.parametrize("name", ["visited", "popularity"])
def test_excludes_purchases_of_users_below_minimum(name, tmp_path):
    rows = [*ROWS, ("rare", "i1", "buy", 1), ("idle", "i1", "view", 1)]
    split = split_events(create_events(rows), min_user_events=3)
    model = refit(fit(name, split, **FAST_TRAINING), split)
    assert model.artifact.last_part == Part.TEST
    model.save(tmp_path)
    loaded = model.load(tmp_path)
    once = loaded.with_events(create_frame([("rare", "i2", "buy")]))
    twice = once.with_events(create_frame([("other", "i3", "view")]))
    for updated, expected_excluded in ((model, {"i1"}), (loaded, {"i1"}), (twice, {"i1", "i2"})):
        actual = group_items(updated.recommend(k=99))
        assert set(actual["idle"]) - set(actual["rare"]) == expected_excluded
    assert get_sources(loaded.recommend("rare")) == {"rare": "popular"}


def test_explanations_align_with_rows(split, monkeypatch):
    monkeypatch.setattr(tables, "_EXPLANATION_BATCH_SIZE", 4)
    model = fit(ExplainingPopularity(), split, **FAST_TRAINING)
    users, items = model.users.ids.to_pylist(), model.items.ids.to_pylist()
    table = model.recommend(["unknown", *users], k=3, allow=items[:4], explain=True)
    assert table.select(range(5)).equals(model.recommend(["unknown", *users], 3, allow=items[:4]))
    for row in table.to_pylist():
        behaviors, via = [], []
        if row["user"] != "unknown":
            user, item = users.index(row["user"]), items.index(row["item"])
            behaviors = ["view"] * (user % 2 == 0) + ["buy"] * (item % 2 == 0)
            via = [row["item"]] + [items[user % 3 - 1]] * (user % 3 > 0)
        assert (row["behaviors"], row["via"]) == (behaviors, via)
    assert model.recommend([], explain=True).schema == table.schema
