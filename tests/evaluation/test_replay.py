"""Replay gives each user their own earlier events, and nothing else."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pygmbr
from pygmbr.data.events import Part
from pygmbr.errors import PygmbrError
from pygmbr.evaluation.replay import iter_replay_lists, pad_lists, resolve_lead_times
from pygmbr.evaluation.split_evaluator import SplitEvaluator
from tests.evaluation.reference import compute_scores, select_metrics
from tests.helpers import create_events, generate_rows, get_held_out_set

SECOND = 10**6
VALIDATION_START, TEST_START = 600 * SECOND, 750 * SECOND
LEAD_TIMES = {"2m": 120 * SECOND, "30s": 30 * SECOND, "0s": 0}
MODELS = ["recent", "visited", "ease", "lightgcn", "funnel", "popularity"]


def generate_log(seed):
    """Return rows at whole seconds, of which the later ones also have new users and items."""
    rows = generate_rows(seed, users=12, items=60, count=400)
    rows += [
        (user + 8, item + 50, behavior, 750 + time)
        for user, item, behavior, time in generate_rows(seed + 1, users=8, items=20, times=250)
    ]
    return [(str(user), str(item), behavior, time * SECOND) for user, item, behavior, time in rows]


def create_split(rows):
    times = (np.datetime64(time, "us") for time in (VALIDATION_START, TEST_START))
    return pygmbr.split_events(
        create_events(rows), validation_start=next(times), test_start=next(times)
    )


def find_first_label_times(rows, pairs, start):
    times = {}
    for user, item, behavior, time in sorted(rows, key=lambda row: row[3]):
        if behavior == "buy" and time >= start and (user, item) in pairs:
            times.setdefault(user, time)
    return times


def fit_ranker(model, split):
    fitted = pygmbr.fit(model, split, protocol="refit", max_epochs=1, progress=False)
    return fitted.restrict_to_graph(fitted.trained.graph).ranker


@cache
def fit_fixed_log(model):
    rows = generate_log(0)
    return rows, fit_ranker(model, create_split(rows))


def compute_replay_lists(ranker, split, lead_times):
    """Return the item ids by lead time and user."""
    graph = split.graph(Part.VALIDATION)
    evaluator = SplitEvaluator(split, graph, Part.VALIDATION, lead_times=lead_times)
    frozen = pad_lists(evaluator.frozen(ranker).items, 50)
    users, items = evaluator.labels.users.ids.to_pylist(), evaluator.labels.items.ids.to_pylist()
    return [
        {
            user: [items[i] for i in row if i >= 0]
            for user, row in zip(users, lists.tolist(), strict=True)
        }
        for lists in iter_replay_lists(ranker, evaluator.replay_steps, frozen)
    ]


def replace_events(rows, is_replaced, seed):
    """Drop the selected auxiliary events, and add others at the times of all selected events."""
    rng = np.random.default_rng(seed)
    return [row for row in rows if row[2] == "buy" or not is_replaced(row)] + [
        (row[0], str(rng.integers(200)), str(rng.choice(["view", "cart"])), row[3])
        for row in rows
        if is_replaced(row)
        for _ in range(rng.integers(3))
    ]


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from(list(LEAD_TIMES)))
def test_events_from_query_time_change_no_list(model, seed, lead_time):
    rows, ranker = fit_fixed_log(model)
    split = create_split(rows)
    labels = get_held_out_set(split, Part.TEST)
    label_times = find_first_label_times(rows, labels, TEST_START)

    def is_hidden(row):
        return row[3] >= max(TEST_START, label_times.get(row[0], 0) - LEAD_TIMES[lead_time])

    changed = create_split(replace_events(rows, is_hidden, seed))
    assert get_held_out_set(changed, Part.TEST) == labels
    assert compute_replay_lists(ranker, changed, lead_time) == compute_replay_lists(
        ranker, split, lead_time
    )


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=3)
@given(st.integers(0, 10_000))
def test_later_events_of_other_users_change_no_list(model, seed):
    rows, ranker = fit_fixed_log(model)
    expected = compute_replay_lists(ranker, create_split(rows), list(LEAD_TIMES))
    users = sorted(expected[0])[seed % 3 :: 3]
    changed = create_split(
        replace_events(rows, lambda row: row[3] >= TEST_START and row[0] not in users, seed)
    )
    # Fitting again shows that the later events do not reach the model either.
    actual = compute_replay_lists(fit_ranker(model, changed), changed, list(LEAD_TIMES))
    for actual_lists, expected_lists in zip(actual, expected, strict=True):
        assert all(actual_lists[user] == expected_lists[user] for user in users)


@settings(max_examples=10)
@given(
    st.integers(0, 10_000),
    st.sampled_from([("refit", Part.TEST), ("holdout", Part.TEST), ("holdout", Part.VALIDATION)]),
)
def test_recent_matches_brute_force(seed, setting):
    protocol, part = setting
    # Distinct times make the order of recency unambiguous.
    rows = [(*row[:3], row[3] + index) for index, row in enumerate(generate_log(seed))]
    split = create_split(rows)
    fitted = pygmbr.fit("recent", split, protocol=protocol)
    metrics = pygmbr.evaluate(fitted, split, part, list(LEAD_TIMES))

    cutoff = TEST_START if protocol == "refit" else VALIDATION_START
    labels = get_held_out_set(split, part)
    label_times = find_first_label_times(rows, labels, split.start_times[part - 1])
    fallback_order = fitted.ranker.popularity.argsort(descending=True, stable=True)
    fallback = fitted.items.ids.take(fallback_order.numpy()).to_pylist()
    for name, lead_time in LEAD_TIMES.items():
        lists = {}
        for user, label_time in label_times.items():
            end = max(cutoff, label_time - lead_time)
            history = sorted((r for r in rows if r[0] == user and r[3] < end), key=lambda r: -r[3])
            bought = {item for _, item, behavior, _ in history if behavior == "buy"}
            ranking = dict.fromkeys([row[1] for row in history] + fallback)
            lists[user] = [item for item in ranking if item not in bought]
        expected = compute_scores(lists, labels, f"replay/{name}/")
        assert select_metrics(metrics, expected) == pytest.approx(expected)


def test_item_unknown_to_training_is_hit_once_viewed():
    rows = [row for row in generate_log(0) if row[3] < TEST_START]
    rows += [("new", "novel", "view", 800 * SECOND), ("new", "novel", "buy", 830 * SECOND)]
    split = create_split(rows)
    metrics = pygmbr.evaluate(pygmbr.fit("recent", split), split, replay_lead_times=["30s", "29s"])
    assert [metrics[f"{p}mrr@10"] for p in ("", "replay/30s/", "replay/29s/")] == [0, 0, 1]


def test_default_lead_times_apply_to_time_split_only():
    expected = {"1d": 86_400 * SECOND, "1h": 3600 * SECOND, "1m": 60 * SECOND}
    assert resolve_lead_times(None, "time") == expected
    assert resolve_lead_times(None, "ratio") == resolve_lead_times([], "time") == {}


@pytest.mark.parametrize(
    ("lead_times", "rule", "message"),
    [([60], "time", "unit s, m, h or d"), ("-1h", "time", "'-1h'"), ("1h", "ratio", "split=time")],
)
def test_invalid_lead_times_raise(lead_times, rule, message):
    with pytest.raises(PygmbrError, match=message):
        resolve_lead_times(lead_times, rule)


def test_part_that_model_was_trained_on_is_rejected():
    split = create_split(generate_log(0))
    with pytest.raises(PygmbrError, match="trained on the validation events"):
        pygmbr.evaluate(pygmbr.fit("recent", split, protocol="refit"), split, Part.VALIDATION)
