from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from pygmbr import Part, PygmbrError, Recommender, Visited, fit, read_events, split_events
from pygmbr.data.graph import build_graph
from pygmbr.serving.artifact import ModelArtifact
from pygmbr.serving.new_events import read_new_events
from tests.helpers import create_events
from tests.serving.helpers import (
    FAST_TRAINING,
    ROWS,
    create_frame,
    get_sources,
    group_items,
    list_event_rows,
)


def test_excludes_new_purchases_of_known_and_unknown_users(recommender):
    before = recommender.recommend(["u1", "new"], k=99)
    bought = {user: items[0] for user, items in group_items(before).items()}
    events = create_frame([(user, item, " BUY") for user, item in bought.items()])
    after = group_items(recommender.recommend(["u1", "new"], k=99, events=events))
    for user, items in group_items(before).items():
        assert set(items) - set(after[user]) == {bought[user]}
    assert recommender.recommend(["u1", "new"], k=99).equals(before)


def test_only_inductive_models_score_new_users(recommender, log_capture):
    events = create_frame([("new", "i3", "view"), ("lost", "unseen", "buy")])
    actual = get_sources(recommender.recommend(events=events))
    expected_source = "model" if recommender.ranker.model.is_inductive else "popular"
    assert actual == get_sources(recommender.recommend()) | {
        "new": expected_source,
        "lost": "popular",
    }
    assert (
        "1 of 2 events are on items that the model was not trained on, such as 'unseen'"
        in log_capture.text
    )


def test_inductive_model_matches_build_on_all_events(visited, split, tmp_path):
    new = [("u1", "i4", "cart"), ("a", "i3", "view"), ("a", "i5", "buy"), ("b", "i5", "cart")]
    graph = build_graph(create_events(list_event_rows(split.graph().events) + new), split.task)
    model = replace(visited.ranker.model)
    model.build(graph)
    artifact = ModelArtifact.from_graph(model, graph, Part.TRAIN).add_held_out_events(split)
    expected = Recommender(artifact).recommend()

    random_state = torch.get_rng_state()
    updated = visited.with_events(create_frame(new[:2])).with_events(create_events(new[2:]))
    updated.save(tmp_path)
    for candidate in (updated, Recommender.load(tmp_path)):
        assert candidate.recommend().sort_by("user").equals(expected.sort_by("user"))
        assert candidate.items.ids.equals(visited.items.ids)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("has_times", [True, False])
def test_events_in_history_are_not_counted_twice(has_times):
    rows = [row if has_times else row[:3] for row in ROWS + ROWS[:40]]
    split = split_events(create_events(rows))
    fitted = fit("visited", split, **FAST_TRAINING)
    assert fitted.with_events(split.graph().events).ranker.model is fitted.ranker.model
    # The whole log adds only the held-out rows, and the rows that it repeats stay repeated.
    updated = fitted.with_events(create_events(rows[::-1])).with_events(create_events(rows))
    known_items = set(fitted.items.ids.to_pylist())
    expected = Counter(row[:3] for row in rows if row[1] in known_items)
    assert Counter(list_event_rows(updated.artifact.history)) == expected


def test_repeated_event_at_another_time_is_new(visited):
    history = visited.artifact.history
    repeat = history.take([0])
    updated = visited.with_events(replace(repeat, time=repeat.time + 1))
    assert len(updated.artifact.history) == len(history) + 1


def test_rebuild_does_not_touch_global_generator(split):
    class Noisy(Visited):
        def build(self, graph):
            super().build(graph)
            self.layer = torch.nn.Linear(3, 3)
            self.embedding = torch.nn.Embedding(3, 3)
            torch.nn.init.xavier_normal_(self.layer.weight)
            self.noise = torch.rand(4) + torch.randn_like(torch.ones(4)) + torch.randperm(4)

    fitted = fit(Noisy(), split, **FAST_TRAINING)
    events = create_events([("new", "i1", "view")])
    torch.manual_seed(7)
    drawn = []
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(fitted.with_events, events) for _ in range(12)]
        for future in futures:
            drawn.append(torch.rand(1))
            assert future.result().ranker.model.noise.equal(futures[0].result().ranker.model.noise)
    drawn.append(torch.rand(1))
    generator = torch.Generator().manual_seed(7)
    assert drawn == [torch.rand(1, generator=generator) for _ in drawn]


@pytest.mark.parametrize("row", ["u1 ,{},buy", "u1, {} ,buy", "u1,{},buy\n,i3,view"])
def test_purchase_is_excluded_despite_padding_or_guest_rows(recommender, tmp_path, row):
    item = recommender.recommend("u1")["item"][0].as_py()
    (tmp_path / "day.csv").write_text(f"user,item,behavior\n{row.format(item)}\n")
    updated = recommender.with_events(tmp_path / "day.csv")
    assert item not in group_items(updated.recommend(k=99))["u1"]
    assert len(updated.users) == len(recommender.users)


def test_future_time_is_replaced_and_purchase_is_excluded():
    rows = [
        (user, item, behavior, 1_700_000_000 + 3600 * time) for user, item, behavior, time in ROWS
    ]
    split = split_events(read_events(create_frame(rows)), target="buy")
    fitted = fit("visited", split, **FAST_TRAINING)
    item = fitted.recommend("u1")["item"][0].as_py()
    updated = fitted.with_events(create_frame([("u1", item, "buy", 4_000_000_000)]))
    assert updated.artifact.history.time.max() == split.events.time.max()
    assert item not in group_items(updated.recommend("u1", k=99))["u1"]


def test_loaded_model_reads_dates_in_training_order(tmp_path):
    header = "user,item,behavior,timestamp\n"
    lines = [f"{u},{i},{b},{t % 28 + 1:02}/03/2025 10:00\n" for u, i, b, t in ROWS]
    (tmp_path / "log.csv").write_text(header + "".join(lines))
    (tmp_path / "day.csv").write_text(header + "u1,i1,view,02/04/2025 10:00\n")
    split = split_events(read_events(tmp_path / "log.csv"), target="buy")
    fit("visited", split, **FAST_TRAINING).save(tmp_path / "model")
    updated = Recommender.load(tmp_path / "model").with_events(tmp_path / "day.csv")
    assert updated.artifact.history.time[-1] == np.datetime64("2025-04-02T10", "us").astype(int)


def test_untimed_events_get_latest_time(visited):
    old = visited.artifact.history
    untimed = visited.with_events(create_frame([("u1", "i1", "view")])).artifact.history
    timed = visited.with_events(create_events([("u1", "i1", "view", 5000)])).artifact.history
    assert untimed.time.tolist() == [*old.time.tolist(), max(row[3] for row in ROWS)]
    assert timed.time[-1] == 5000


def test_loaded_model_applies_rating_thresholds(tmp_path):
    names = ("user", "item", "rating")
    log = create_frame([(u, i, 10 * (t % 9)) for u, i, _, t in ROWS], names)
    split = split_events(read_events(log, thresholds={"glance": 0, "watch": 60}))
    fit("visited", split, **FAST_TRAINING).save(tmp_path)
    model = Recommender.load(tmp_path)
    rated = model.with_events(create_frame([("new", "i1", 75)], names))
    named = model.with_events(create_frame([("new", "i1", "watch")]))
    for updated in (rated, named):
        assert list_event_rows(updated.artifact.history)[-1] == ("new", "i1", "watch")
        assert 60 <= updated.artifact.history.rating[-1] <= 80
        assert "i1" not in group_items(updated.recommend("new", k=99))["new"]


def test_logs_unknown_behaviors(recommender, log_capture):
    rows = [("u1", "i1", "purchase"), ("u1", "i2", "buy")]
    for source in (create_frame(rows), create_events(rows, ("buy", "purchase"))):
        log_capture.clear()
        assert list_event_rows(read_new_events(source, recommender.artifact)) == rows[1:]
        assert "Left out 1" in log_capture.text and "'purchase'" in log_capture.text


def test_behavior_column_is_required_for_multi_behavior_model(visited):
    pairs = create_frame([("u1", "i1")])
    for source in (pairs, read_events(pairs)):
        with pytest.raises(PygmbrError, match=r"Add a column 'behavior'.*view, cart, buy"):
            visited.with_events(source)
    state = replace(visited.artifact, behaviors=("buy",))
    assert list_event_rows(read_new_events(pairs, state)) == [("u1", "i1", "buy")]


@pytest.mark.parametrize("text", ["", "user,item,behavior\n"])
def test_empty_file_changes_no_list(recommender, tmp_path, text):
    (tmp_path / "day.csv").write_text(text)
    assert recommender.recommend(events=tmp_path / "day.csv").equals(recommender.recommend())


NAMED_COLUMNS = {
    "columns": {"user": "who", "item": "what", "behavior": "how", "time": "when"},
    "date_format": "%d/%m/%Y",
}
INDEXED_COLUMNS = {"columns": {"user": 0, "item": 1, "behavior": 2}, "separator": "::"}


@pytest.mark.parametrize(
    ("reader", "text"),
    [
        (NAMED_COLUMNS, "who,what,how,when\nu1,i2,buy,03/04/2026\n"),
        (NAMED_COLUMNS, "who,what,how,when\nu1,i2,buy,2026-04-03\n"),
        (NAMED_COLUMNS, "who,what,how\nu1,i2,buy\n"),
        (NAMED_COLUMNS, "userId;productId;action\nu1;i2;Buy\n"),
        (INDEXED_COLUMNS, "u1::i2::buy\n"),
        (INDEXED_COLUMNS, "user_id,item_id,event_type\nu1,i2,buy\n"),
        ({"columns": INDEXED_COLUMNS["columns"]}, "item_id,user_id,event_type\ni2,u1,buy\n"),
    ],
)
def test_reads_file_by_stored_options_or_header(visited, tmp_path, reader, text):
    (tmp_path / "day.csv").write_text(text)
    events = read_new_events(tmp_path / "day.csv", replace(visited.artifact, reader_options=reader))
    assert list_event_rows(events) == [("u1", "i2", "buy")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("who,what,how,when\nu1,i2,buy,03/04/2026\nu1,i3,buy,soon\n", "line 3"),
        ("a,b,c\nu1,i2,buy\n", "events: .*column"),
    ],
)
def test_malformed_file_raises(visited, tmp_path, text, message):
    (tmp_path / "day.csv").write_text(text)
    with pytest.raises(PygmbrError, match=message):
        read_new_events(
            tmp_path / "day.csv", replace(visited.artifact, reader_options=NAMED_COLUMNS)
        )
