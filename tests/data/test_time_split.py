from datetime import UTC, date, datetime

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import pygmbr
from pygmbr.data.events import Part
from pygmbr.data.split import split_events
from pygmbr.errors import PygmbrError
from tests.helpers import create_events, generate_rows, get_held_out_set

DAY = 86_400 * 10**6
MAY_1 = int(datetime(2024, 5, 1, tzinfo=UTC).timestamp()) * 10**6
# Ten first purchases on each of 30 days, by 50 users.
PURCHASES = [(n % 50, n, "buy", MAY_1 + n // 10 * DAY) for n in range(300)]


def count_held_out(rows, **options):
    split = split_events(create_events(rows), **options)
    return tuple(
        sum(user != "bot" for user, _ in get_held_out_set(split, part))
        for part in (Part.VALIDATION, Part.TEST)
    )


@given(st.integers(0, 10_000), st.integers(4, 60))
def test_cutoffs_match_exhaustive_search_over_first_purchases(seed, time_count):
    rows = generate_rows(seed, users=6, count=150, times=time_count)
    latest_first = sorted(rows, key=lambda row: -row[3])
    times = np.array(list({(u, i): t for u, i, b, t in latest_first if b == "buy"}.values()))
    candidates = np.unique(times)[1:]
    assume(len(candidates) >= 2)
    events = split_events(create_events(rows), rule="time").events

    def compute_error(first, second):
        return abs((times < first).mean() - 0.8) + abs((times < second).mean() - 0.9)

    first, second = (events.time[events.part >= part].min() for part in (1, 2))
    assert compute_error(first, second) == pytest.approx(
        min(compute_error(a, b) for a in candidates for b in candidates if a < b)
    )
    assert (events.part == (events.time >= first) * 1 + (events.time >= second)).all()


@pytest.mark.parametrize("item_count", [1, 100, 5000])
@pytest.mark.parametrize("day", [0, 25, 31])
def test_bot_does_not_move_cutoffs(item_count, day):
    bot = [("bot", n % item_count, "buy", MAY_1 + day * DAY + n) for n in range(5000)]
    assert count_held_out(PURCHASES + bot) == count_held_out(PURCHASES) == (30, 30)


@pytest.mark.parametrize(
    "validation_start",
    [
        "2024-05-11",
        "2024-05-10 23:30",
        "2024-05-11T09:00+09:00",
        date(2024, 5, 11),
        datetime(2024, 5, 11),
        np.datetime64("2024-05-11"),
        1_715_385_600,
        1_715_385_600_000,
    ],
)
def test_explicit_cutoffs_are_inclusive(validation_start):
    counts = count_held_out(PURCHASES, validation_start=validation_start, test_start="2024-05-26")
    assert counts == (150, 50)


def test_missing_cutoff_is_chosen():
    assert count_held_out(PURCHASES, test_start="2024-05-19") == (20, 120)
    assert count_held_out(PURCHASES, validation_start="2024-05-11") == (100, 100)


def test_cutoff_option_overrides_default_split():
    split = pygmbr.load_dataset("demo", users=50, test_start="2024-03-01")
    assert split.task.rule == "time"
    assert "test at 2024-03-01T00:00:00 UTC" in split.events.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_start": "01/05/2024"}, "dataset.test_start must be an ISO 8601 time"),
        ({"test_start": True}, "ISO 8601"),
        ({"test_start": float("nan")}, "no missing value"),
        ({"test_start": 20240511}, "test_start=1970.*from 2024-05-01T00:00:00 to 2024-05-30"),
        ({"test_start": "2024-06-01"}, "has no target pair"),
        ({"validation_start": "2024-05-30"}, "has no target pair"),
        ({"validation_start": "2024-05-01"}, "has no target pair"),
        ({"validation_start": "2024-05-09T01", "test_start": "2024-05-09T02"}, "no target pair"),
        ({"validation_start": "2024-05-20", "test_start": "2024-05-10"}, "must be earlier"),
        ({"test_start": "2024-05-20", "rule": "ratio"}, "need split=time, not split=ratio"),
    ],
)
def test_invalid_cutoffs_raise(options, message):
    with pytest.raises(PygmbrError, match=message):
        count_held_out(PURCHASES, **options)
