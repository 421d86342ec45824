from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import torch

import pygmbr
from pygmbr.data.demo import events_table
from pygmbr.data.graph import build_graph
from pygmbr.data.histories import UserHistories
from pygmbr.data.task import Task
from pygmbr.models.funnel import Funnel, batching, item_index
from pygmbr.testing.contract import build_first_variant
from tests.helpers import create_events, generate_rows, get_edge_set


@cache
def fit_demo_model():
    split = pygmbr.load_dataset("demo", users=200, items=100)
    return pygmbr.fit(Funnel(rounds=4), split), split


def test_has_no_per_user_parameters():
    recommender, split = fit_demo_model()
    users = split.graph().num_users
    assert all(users not in value.shape for value in recommender.artifact.weights.values())


def test_new_user_with_same_history_gets_same_list():
    recommender, split = fit_demo_model()
    log = events_table(split.graph().events)
    user = log["user_id"][0].as_py()
    history = log.filter(np.array(log["user_id"]) == user)
    clone = history.set_column(0, "user_id", pa.array(["clone"] * len(history)))
    updated = recommender.restrict_to_graph(split.graph()).with_events(clone)
    expected, actual = updated.recommend(user), updated.recommend("clone")
    assert set(actual["source"].to_pylist()) == {"model"} and actual["item"] == expected["item"]


def test_new_cart_event_promotes_item():
    recommender, split = fit_demo_model()
    user = split.events.users.ids[0].as_py()
    item = recommender.recommend(user, k=80)["item"][-1].as_py()
    now = int(split.events.time.max() // 10**6)
    new_events = {
        "user": [user] * 2,
        "item": [item] * 2,
        "behavior": ["view", "cart"],
        "time": [now] * 2,
    }
    assert item in recommender.recommend(user, k=2, events=pa.table(new_events))["item"].to_pylist()


@pytest.mark.parametrize("days_ahead", [30, 4400])
def test_future_timestamp_does_not_change_other_users_scores(days_ahead):
    """Builds the graph directly, because the readers drop or replace such timestamps."""
    events = pygmbr.generate_events(users=120, items=60)
    task = pygmbr.split_events(events).task
    users = torch.arange(len(events.users))

    def build_model(offset):
        time = events.time.copy()
        time[0] = events.time.max() + offset
        graph, model = build_graph(replace(events, time=time), task), Funnel()
        model.build(graph)
        return model, graph

    torch.manual_seed(0)
    reference, graph = build_model(offset=1)
    reference.solve(graph)
    model, _ = build_model(offset=days_ahead * 86_400 * 10**6)
    model.load_state_dict(reference.state_dict())
    with torch.no_grad():
        actual, expected = (m.score(m.encode(), users) for m in (model, reference))
    assert actual.isfinite().all()
    is_other = users != events.user[0]
    torch.testing.assert_close(actual[is_other], expected[is_other])


def test_explanation_uses_only_user_history():
    recommender, split = fit_demo_model()
    edges = {name: get_edge_set(split.graph(), name) for name in split.events.behaviors}
    all_pairs, rows = set().union(*edges.values()), recommender.recommend(explain=True).to_pylist()
    for row in rows:
        assert row["behaviors"] == [b for b in edges if (row["user"], row["item"]) in edges[b]]
        assert all((row["user"], item) in all_pairs and item != row["item"] for item in row["via"])
    assert sum(bool(row["via"]) for row in rows) > 0.95 * len(rows)


@pytest.mark.parametrize("rule", ["leave_one_out", "ratio"])
def test_recovers_item_clusters_from_single_behavior(rule):
    """Each user buys from one of six item clusters, and the id prefix is the cluster."""
    rng = np.random.default_rng(0)
    rows = [
        (u, f"{u % 6}-{i}", "buy") for u in range(150) for i in rng.choice(12, 7, replace=False)
    ]
    split = pygmbr.split_events(create_events(rows, ("buy",)), rule=rule)
    recommender = pygmbr.fit(Funnel(rounds=3), split)
    assert pygmbr.evaluate(recommender, split)["hr@10"] > 0.95
    for row in (
        recommender.restrict_to_graph(split.graph()).recommend(k=1, explain=True).to_pylist()
    ):
        assert {item[0] for item in [row["item"], *row["via"]]} == {str(int(row["user"]) % 6)}


def test_disliked_items_are_neither_recommended_nor_cited():
    behaviors = ("view", "dislike", "buy")
    rows = generate_rows(users=40, items=40, count=700, behaviors=behaviors)
    split = pygmbr.split_events(create_events(rows, behaviors), target="buy")
    disliked = get_edge_set(split.graph(), "dislike")
    results = pygmbr.fit(Funnel(rounds=2), split).recommend(explain=True).to_pylist()
    assert disliked and any(row["via"] for row in results)
    for row in results:
        assert disliked.isdisjoint((row["user"], item) for item in [row["item"], *row["via"]])


def test_ranks_without_training_labels():
    rows = [("u", "a", "buy", 1), ("u", "b", "view", 1), ("v", "c", "buy", 2), ("u", "b", "buy", 3)]
    recommender = pygmbr.fit(Funnel(), pygmbr.split_events(create_events(rows)))
    tested = recommender.restrict_to_graph(recommender.trained.graph)
    assert tested.recommend("u")["item"].to_pylist() == ["b"]


def create_histories(graph, *rows):
    """Each row is a list of (item index, behavior, minutes after the graph's last event)."""
    entries = [
        (
            index,
            item,
            graph.behaviors.index(behavior),
            graph.events.time.max() + minutes * 60_000_000,
        )
        for index, row in enumerate(rows)
        for item, behavior, minutes in row
    ]
    return UserHistories.from_columns(*torch.tensor(entries).T, user=torch.full((len(rows),), -1))


def test_item_unseen_in_training_is_listed_from_history():
    recommender, split = fit_demo_model()
    new_item = split.graph().num_items + 5
    session = [(3, "view", 1), (new_item, "view", 2), (new_item, "cart", 3)]
    histories = create_histories(split.graph(), session, [*session, (new_item, "buy", 4)])
    items, _ = recommender.ranker.rank_histories(histories, 3)
    assert new_item in items[0] and new_item not in items[1]


def test_session_scores_are_independent_of_batch_and_of_elapsed_time():
    recommender, split = fit_demo_model()
    session = [(3, "view", 1), (7, "view", 2), (7, "cart", 5)]
    later = [(item, behavior, minutes + 100_000) for item, behavior, minutes in session]
    other = [(item, "view", item) for item in range(40)]
    rank_histories = recommender.ranker.rank_histories
    items, scores = rank_histories(create_histories(split.graph(), session), 20)
    batch_items, batch_scores = rank_histories(create_histories(split.graph(), other, later), 20)
    assert batch_items[1].equal(items[0])
    torch.testing.assert_close(batch_scores[1], scores[0])


def test_scores_are_independent_of_reranker_blocks(monkeypatch):
    ranker = fit_demo_model()[0].ranker
    expected = ranker.rank_items(torch.arange(40), 10)
    monkeypatch.setattr(batching, "_CPU_KERNEL_ENTRIES", 30_000)
    torch.testing.assert_close(ranker.rank_items(torch.arange(40), 10)[1], expected[1])


def test_session_without_times_is_ordered():
    recommender, split = fit_demo_model()
    views = [(3, "view", 0), (7, "view", 0)]
    histories = replace(create_histories(split.graph(), views, views[::-1]), time=None)
    _, scores = recommender.ranker.rank_histories(histories, 5)
    assert scores.isfinite().all() and not scores[0].equal(scores[1])


def test_retrieval_width_is_independent_of_item_count():
    widths = []
    for item_count in (500, 5000):
        rows = [(i // 5, i, "buy", i) for i in range(item_count)]
        graph = build_graph(create_events(rows, ("buy",)), Task(("buy",), ("buy",), {}, "time"))
        model = build_first_variant(
            Funnel(candidates=3, popular_items=20, retrieved_items=None), graph
        )
        user = torch.tensor([graph.events.user[0]]).long()
        widths.append(model.score_candidates(model.encode(), user).items.shape[1])
    # The history and the candidates, then the pool: the popular items and the history again.
    assert max(widths) <= 5 + 3 + 20 + 5


def test_predicts_repeat_purchases():
    """Each user buys two staple items every day, and two random ones."""
    rng = np.random.default_rng(0)
    staples = rng.choice(300, (60, 2), replace=False)
    rows = [
        (user, item, "buy", (day * 100 + user) * 864_000_000)
        for day in range(20)
        for user in range(60)
        for item in [*staples[user], *rng.choice(300, 2)]
    ]
    split = pygmbr.split_events(create_events(rows, ("buy",)), exclude=[])
    lists = pygmbr.fit(Funnel(rounds=4), split).recommend(k=2).to_pylist()
    assert np.mean([int(row["item"]) in staples[int(row["user"])] for row in lists]) > 0.95


def test_lists_are_independent_of_thread_count():
    graph, thread_count, outputs = fit_demo_model()[1].graph(), torch.get_num_threads(), []
    model = build_first_variant(Funnel(rounds=1, similar_by="all"), graph)
    encoding, state = model.encode(), deepcopy(model.state_dict())
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            torch.manual_seed(0)
            model.load_state_dict(state)
            scores = model.score(encoding, torch.arange(graph.num_users))
            outputs.append((scores, model.sampler(graph).entries.labels))
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(thread_count)
    torch.testing.assert_close(*outputs)


def test_training_lists_respect_entry_limit():
    graph = fit_demo_model()[1].graph()
    sampler = build_first_variant(Funnel(entries=3000), graph).sampler(graph)
    assert 2500 < sampler.lengths.sum() <= 3000


def test_memory_limit_raises_before_training():
    with pytest.raises(
        pygmbr.PygmbrError, match=r"model\.entries=10000000000.*model\.memory_limit"
    ):
        pygmbr.fit(Funnel(entries=10**10), fit_demo_model()[1])


def test_trains_when_no_user_has_two_items():
    rows = [
        (user, user % 7, behavior, user * 9 + step)
        for user in range(60)
        for step, behavior in enumerate(["view", "buy"])
    ]
    recommender = pygmbr.fit(Funnel(), pygmbr.split_events(create_events(rows, ("view", "buy"))))
    scores = recommender.recommend(k=3)["score"].to_numpy()
    assert len(scores) and np.isfinite(scores).all()


def test_loading_does_not_recompute_item_graphs(tmp_path, monkeypatch):
    recommender, _ = fit_demo_model()
    recommender.save(tmp_path)
    item_counts, build_item_graphs = [], item_index.build_item_graphs

    def record_item_count(table, item_count, *arguments):
        item_counts.append(item_count)
        return build_item_graphs(table, item_count, *arguments)

    monkeypatch.setattr(item_index, "build_item_graphs", record_item_count)
    assert pygmbr.load(tmp_path).recommend().equals(recommender.recommend())
    # `build` reads the feature count from a log of one item.
    assert item_counts == [1]
