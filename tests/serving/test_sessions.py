from collections import Counter
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pygmbr import Popularity, fit, load, read_events, refit, split_events
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError
from pygmbr.serving.new_events import read_new_events
from pygmbr.serving.queries import QueryError, SessionQuery
from pygmbr.serving.session_events import SessionParser
from tests.helpers import create_events
from tests.serving.helpers import FAST_TRAINING, ROWS, create_frame, list_items

START_SECONDS = 1_700_000_000
TIMED_ROWS = [(user, item, name, START_SECONDS + 3600 * time) for user, item, name, time in ROWS]


class RecordingModel(Popularity):
    """Keeps the last histories that it scored, and rejects a history of three events."""

    def score_histories(self, encoding, histories):
        if (histories.lengths == 3).any() and (histories.user < 0).all():
            raise PygmbrError("Three events.")
        self.histories = histories
        return self.score(encoding, histories.user.clamp(min=0))


def create_session(*texts):
    return [dict(zip(("behavior", "item"), text.split(), strict=True)) for text in texts]


def fit_frame(model, frame, target="buy", **reader_options):
    split = split_events(read_events(frame, **reader_options), target=target)
    return fit(model, split, **FAST_TRAINING)


def list_scored_events(recommender):
    histories, ids = recommender.ranker.model.histories, recommender.catalog.items.ids.to_pylist()
    names = recommender.artifact.behaviors
    pairs = zip(histories.item.tolist(), histories.behavior.tolist(), strict=True)
    return [(ids[item], names[behavior]) for item, behavior in pairs]


@pytest.fixture(scope="module")
def recording():
    return fit_frame(RecordingModel(), create_frame(TIMED_ROWS))


def test_lists_session_items_first_and_excludes_purchases(visited):
    events = create_session("view i4", "cart unseen", "view i9", "buy i9", "view gone", "buy gone")
    table = visited.recommend_for_session(events, k=99)
    assert table.schema == visited.recommend().schema
    assert set(list_items(table)[:2]) == {"i4", "unseen"}
    assert set(list_items(table)) == {*visited.items.ids.to_pylist(), "unseen"} - {"i9"}
    assert set(table["source"].to_pylist()) == {"model"}


@pytest.mark.parametrize("user", ["u1", " u2", "unknown"])
def test_session_without_events_matches_recommend(recommender, user):
    assert recommender.recommend_for_session([], user).equals(recommender.recommend(user))


def test_loaded_model_gives_same_session_list(recommender, tmp_path):
    recommender.save(tmp_path)
    events = create_session("view i4", "cart unseen")
    for user in (None, "u1"):
        expected = recommender.recommend_for_session(events, user)
        assert load(tmp_path).recommend_for_session(events, user).equals(expected)


def test_excludes_stored_and_new_purchases(recommender):
    before = list_items(recommender.recommend("u1", k=99))
    table = recommender.recommend_for_session(create_session(f"buy {before[0]}"), "u1", k=99)
    assert set(list_items(table)) == set(before[1:])


def test_stored_events_on_untrained_items_survive_saving(visited, tmp_path):
    events = create_frame([("u1", "bought", "buy"), ("u1", "carted", "cart")])
    visited.with_events(events).save(tmp_path)
    session = create_session("view bought", "view viewed")
    listed = list_items(load(tmp_path).recommend_for_session(session, "u1", k=99))
    assert set(listed) - set(visited.items.ids.to_pylist()) == {"carted", "viewed"}


def test_history_has_stored_events_once_and_new_events_last(recording):
    stored = sorted((row for row in TIMED_ROWS if row[0] == "u1"), key=lambda row: row[3])
    resent = [{"item": item, "behavior": name, "time": time} for _, item, name, time in stored[-3:]]
    untimed = create_session("view i7", "cart i2", "view i7")
    recording.recommend_for_session([*untimed, *resent], "u1")
    actual = list_scored_events(recording)
    assert Counter(actual[:-3]) == Counter(row[1:3] for row in stored)
    assert actual[-3:] == [("i7", "view"), ("i2", "cart"), ("i7", "view")]
    assert (recording.ranker.model.histories.time[-4:].diff() > 0).all()


def test_log_without_times_counts_stored_events_once():
    model = fit(
        RecordingModel(), split_events(create_events([r[:3] for r in ROWS])), **FAST_TRAINING
    )
    stored = [row[1:3] for row in ROWS if row[0] == "u1"]
    new = [stored[0]] * (stored.count(stored[0]) + 1)
    model.recommend_for_session([{"item": i, "behavior": b, "time": 5} for i, b in new], "u1")
    assert Counter(list_scored_events(model)) == Counter([*stored, stored[0]])


def test_batch_matches_single_queries(shop):
    rng, queries = np.random.default_rng(0), []
    items = [*(f"i{n}" for n in range(33)), "x", "y", "z"]
    for _ in range(80):
        events = [
            {"item": rng.choice(items[-8:]), "behavior": rng.choice(["view", "cart", "buy"])}
            for _ in range(rng.integers(5))
        ]
        options = [
            {},
            {"deny": rng.choice(items, 9)},
            {"allow": items[20:-1]},
            {"filter": "price > 100", "deny": ["i31"]},
            {"exclude": ["view"]},
            {"group_by": "category", "max_per_group": 1, "deny": ["x", "i5"]},
        ][rng.integers(6)]
        user = [None, "u1", "u2", "unknown"][rng.integers(4)]
        queries.append(SessionQuery(events=events, user=user, k=rng.integers(1, 12), **options))
    for query, result in zip(queries, shop.recommend_for_sessions(queries), strict=True):
        assert [result] == shop.recommend_for_sessions([query])


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        ({"k": 0}, "k"),
        ({"user": 1.5}, "user"),
        ({"deny": [None]}, "deny"),
        ({"filter": "price < 5"}, "filter"),
        ({"exclude": ["click"]}, "exclude"),
        ({"group_by": "brand", "max_per_group": 1}, "group_by"),
        ({"explain": True}, "explain"),
        ({"events": "today.csv"}, "events"),
        ({"events": ["i1"]}, "events[0]"),
        ({"events": [{"behavior": "view"}]}, "events[0].item"),
        ({"events": [{"item": 0.5, "behavior": "view"}]}, "events[0].item"),
        ({"events": [{"item": "i1"}]}, "events[0].behavior"),
        ({"events": create_session("view i1", "veiw i1")}, "events[1].behavior"),
        ({"events": [{"item": "i1", "behavior": "view", "time": "noon"}]}, "events[0].time"),
        ({"events": [{"item": "i1", "behavior": "view", "time": "01/02/2024"}]}, "events[0].time"),
        ({"events": create_session("view i1", "view i2", "view i3")}, "events"),
    ],
)
def test_invalid_query_fails_alone(recording, arguments, parameter):
    valid = SessionQuery(events=create_session("view i1"))
    first, error, last = recording.recommend_for_sessions([valid, SessionQuery(**arguments), valid])
    assert first == last and len(first.items) == 10
    assert isinstance(error, QueryError) and error.parameter == parameter
    with pytest.raises(PygmbrError):
        recording.recommend_for_session(**{"events": []} | arguments)


@pytest.mark.parametrize(
    "time",
    [
        *(1_703_000_000, 1_703_000_000.25, 1_703_000_000_123, 1_703_000_000_123_456_789),
        *("1703000000", "1703000000,5", "1.703000001e9", 20231220, "20231220153000", 45_280.5),
        *("2023-12-20", "2023-12-20 15:30:00.5", "2023-12-20T15:30:00+02:00", "2023-12-20T15:30Z"),
        *("2023-12-20 15:30:00 UTC", "2023-12-20 15:30:00 Europe/Paris", "20/12/2023 3:30 pm"),
        *("Wed, 20 Dec 2023 15:30:00 GMT", "Dec 20, 2023", "12/20/2023 15:30 EST"),
        *(datetime(2023, 12, 20, 15, 30), datetime(2023, 12, 20, tzinfo=UTC), date(2023, 12, 20)),
        *(
            pd.Timestamp("2023-12-20 15:30:00.000000123", tz="Asia/Tokyo"),
            np.datetime64("2023-12-20T15:30:00"),
        ),
    ],
    ids=str,
)
def test_time_matches_file_reader(recording, time):
    frame = pd.DataFrame({"user": ["u1"], "item": ["i1"], "behavior": ["view"], "time": [time]})
    parser = SessionParser(recording.artifact)
    expected = read_new_events(frame, recording.artifact).time.tolist()
    for source in ([{"item": "i1", "behavior": "view", "time": time}], frame):
        assert [event.time for event in parser.parse_events(source)] == expected


@pytest.mark.parametrize("time", [None, float("nan"), pd.NaT, "", "NULL", 0, 4_000_000_000])
def test_missing_or_implausible_time_follows_latest_time(recording, time):
    latest = max(row[3] for row in TIMED_ROWS) + 60
    events = [{"item": "i1", "behavior": "view", "time": t} for t in (time, latest)]
    actual = SessionParser(recording.artifact).parse_events(events)
    assert [event.time for event in actual] == [latest * 10**6, latest * 10**6 + 1]


VALUES = st.one_of(
    st.sampled_from(["i1", "view", "buy", None, [], "2023-12-20 15:30:00 No/Zone", "9999-12-31"]),
    st.text("0123456789-:/.,+eET Z", max_size=30),
    st.text(max_size=5),
    st.integers(),
    st.floats(),
    st.datetimes(),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.fixed_dictionaries(
            {"item": st.just("i1") | VALUES, "behavior": st.just("view"), "time": VALUES},
            optional={"rating": VALUES},
        ),
        max_size=3,
    )
)
def test_any_values_give_list_or_query_error(visited, events):
    (result,) = visited.recommend_for_sessions([SessionQuery(events=events, user="u1")])
    assert isinstance(result, QueryError) or len(result.items) == 10


def test_uses_column_names_ids_and_date_order_of_training_log():
    rows = [
        (user, item[1:], name, f"{datetime.fromtimestamp(time, UTC):%d/%m/%Y %H:%M}")
        for user, item, name, time in TIMED_ROWS
    ]
    columns = {"user": "who", "item": "what", "behavior": "how", "time": "when"}
    model = fit_frame("visited", create_frame(rows, [*columns.values()]), columns=columns)
    events = [
        {"what": what, "how": how, "when": "02/01/2024 10:00"}
        for what, how in [
            (7, " VIEW"),
            (8.0, "Cart"),
            ("9.0 ", "buy"),
            ("NA", "view"),
            (3, "remove_from_cart"),
        ]
    ]
    time = int(datetime(2024, 1, 2, 10, tzinfo=UTC).timestamp()) * 10**6
    actual = SessionParser(model.artifact).parse_events(events)
    assert actual == [("7", 0, time, None), ("8", 1, time, None), ("9", 2, time, None)]


@pytest.mark.parametrize("thresholds", [None, {"glance": 2, "like": 4}])
def test_ratings_match_file_reader(thresholds):
    names = "user", "item", "rating"
    rows = [(user, item, 1 + time % 5) for user, item, _, time in ROWS]
    model = fit_frame("visited", create_frame(rows, names), "like", thresholds=thresholds)
    frame = create_frame([("u1", f"i{n}", n / 2) for n in range(1, 11)], names)
    expected = read_new_events(frame, model.artifact)
    actual = SessionParser(model.artifact).parse_events(frame)
    assert [event.behavior for event in actual] == expected.behavior.tolist()
    assert [event.rating for event in actual] == expected.rating.tolist()


@pytest.mark.parametrize("create", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_frame_matches_records(visited, create):
    events = create_session("view i4", "cart i5")
    assert visited.recommend_for_session(create(events)).equals(
        visited.recommend_for_session(events)
    )


def test_explains_session_by_its_own_events(split):
    model = refit(fit("funnel", split, **FAST_TRAINING), split)
    events = create_session("view i4", "cart i4", "view unseen")
    table = model.recommend_for_session(events, k=99, explain=True)
    assert table.schema == model.recommend("u1", explain=True).schema
    behaviors = {row["item"]: row["behaviors"] for row in table.to_pylist() if row["behaviors"]}
    assert behaviors == {"i4": ["view", "cart"], "unseen": ["view"]}
    assert {item for via in table["via"].to_pylist() for item in via} == {"i4"}


def test_query_after_warm_up_scans_no_vocabulary_and_logs_nothing(shop, monkeypatch, log_capture):
    shop.build_indexes()
    query = SessionQuery(events=create_session("view x"), user="u3", deny=["y"], filter="price > 9")
    expected = shop.recommend_for_sessions([query])
    monkeypatch.setattr(Vocabulary, "map_indices", None)
    monkeypatch.setattr("pygmbr.serving.catalog.compute_filter_mask", None)
    monkeypatch.setattr("pygmbr.data.histories.UserHistories.from_events", None)
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", None)
    assert shop.recommend_for_sessions([query]) == expected
    assert not log_capture.records


def test_format_1_serves_sessions_or_names_the_cause():
    directory = Path(__file__).with_name("format_1")
    events = create_session("cart i1")
    assert list_items(load(directory / "visited").recommend_for_session(events))[0] == "i1"
    model = load(directory / "lightgcn")
    model.build_indexes()
    assert model.recommend_for_session([], "u1").equals(model.recommend("u1"))
    assert len(model.recommend_for_session(events, "u1", k=3)) == 3
    assert len(model.find_similar_items(k=1))
    with pytest.raises(PygmbrError, match=r"format 1.*Train it again"):
        model.recommend("u1", exclude="view")
