"""With no target behavior in `exclude`, a repeated target event is a label."""

from collections import Counter

import numpy as np
import pytest

from pygmbr.data.events import Part
from pygmbr.data.split import split_events
from tests.data.test_predefined_split import create_split
from tests.helpers import create_events, get_edge_set, get_held_out_set

# Each of ten users buys the same two items alternately, ten times in all.
PURCHASES = [(n % 10, "ab"[n // 10 % 2], "buy", n) for n in range(100)]


def get_pairs(rows):
    return {(str(user), item) for user, item, *_ in rows}


@pytest.mark.parametrize(
    ("rule", "validation", "test"),
    [
        ("time", slice(80, 90), slice(90, 100)),
        ("leave_one_out", slice(80, 90), slice(90, 100)),
        ("ratio", slice(70, 80), slice(80, 100)),
    ],
)
@pytest.mark.parametrize("exclude", [[], ["cart"]])
def test_timed_repeats_are_trained_on_and_held_out(rule, validation, test, exclude):
    split = split_events(create_events(PURCHASES), rule=rule, exclude=exclude)
    assert get_held_out_set(split, Part.VALIDATION) == get_pairs(PURCHASES[validation])
    assert get_held_out_set(split, Part.TEST) == get_pairs(PURCHASES[test])
    assert split.graph().get_edges("buy").edge_count.sum() == validation.start


@pytest.mark.parametrize(("rule", "counts"), [("leave_one_out", [8, 1, 1]), ("ratio", [7, 1, 2])])
def test_untimed_repeats_are_split_by_event(rule, counts):
    rows = [row[:3] for row in PURCHASES]
    split, reversed_split = (
        split_events(create_events(ordering), rule=rule, exclude=[])
        for ordering in (rows, rows[::-1])
    )
    events = split.events
    assert Counter(zip(events.user.tolist(), events.part.tolist(), strict=True)) == {
        (user, part): count for user in range(10) for part, count in enumerate(counts)
    }
    assert len(split.get_held_out(Part.TEST).users) == 10
    assert split.compute_fingerprint() == reversed_split.compute_fingerprint()


def test_duplicated_row_is_not_a_label_of_its_copy():
    rows = [("u", item, "buy", time) for time, item in enumerate("abc")]
    split = split_events(create_events(rows * 2), rule="leave_one_out", exclude=[])
    assert get_held_out_set(split, Part.VALIDATION) == {("u", "b")}
    assert get_edge_set(split.graph(Part.VALIDATION), "buy") == {("u", "a"), ("u", "b")}


def test_predefined_split_scores_repeats_but_not_duplicates():
    train, test = PURCHASES[:90], [*PURCHASES[90:], PURCHASES[0]]
    split = create_split(train, [], test, exclude=[])
    assert get_held_out_set(split, Part.VALIDATION) == get_pairs(PURCHASES[80:90])
    assert get_held_out_set(split, Part.TEST) == get_pairs(PURCHASES[90:])


@pytest.mark.parametrize(
    ("validation", "expected_items"), [("a", {"b"}), ("ac", {"a", "b"})], ids=["copy", "repeat"]
)
def test_untimed_validation_pair_stays_in_training_unless_all_are_there(validation, expected_items):
    train = [("u", item) for item in "ab"]
    split = create_split(train, [("u", item) for item in validation], [("u", "b")], exclude=[])
    assert {item for _, item in get_edge_set(split.graph(), "buy")} == expected_items
    assert get_held_out_set(split, Part.VALIDATION) == {("u", item) for item in validation}


def test_label_has_time_of_earliest_held_out_event():
    split = split_events(
        create_events(PURCHASES[::-1]), exclude=[], test_start=np.datetime64(60, "us")
    )
    assert sorted(split.get_held_out(Part.TEST).time) == list(range(60, 80))
