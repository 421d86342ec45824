import numpy as np
import pytest

import pygmbr
from tests.helpers import create_events

DAY = 86_400_000_000


def create_split(is_drifting):
    """One purchase per user. The bestseller is `steady`, or `late` from day 75 on."""
    rng, rows = np.random.default_rng(0), []
    for user, day in enumerate(np.linspace(0, 100, 1000)):
        bestseller = "late" if is_drifting and day > 75 else "steady"
        item = bestseller if rng.random() < 0.6 else f"i{rng.integers(30)}"
        rows.append((user, item, "buy", int(day * DAY)))
    rows += [(user, f"viewed{n}", "view", 0) for n in range(3) for user in range(n + 1)]
    return pygmbr.split_events(create_events(rows, ("view", "buy")), rule="time")


@pytest.mark.parametrize("protocol", ["holdout", "refit"])
@pytest.mark.parametrize(("is_drifting", "expected"), [(False, "steady"), (True, "late")])
def test_validation_selects_decay(is_drifting, expected, protocol):
    recommender = pygmbr.fit("visited", create_split(is_drifting), protocol)
    assert recommender.recommend("unknown", k=1)["item"].to_pylist() == [expected]


def test_old_auxiliary_events_order_a_narrow_filter():
    expected = ["viewed2", "viewed1", "viewed0"]
    table = pygmbr.fit("visited", create_split(True)).recommend("unknown", allow=expected)
    assert table["item"].to_pylist() == expected and min(table["score"].to_pylist()) > 0


def test_popularity_baseline_ignores_decay():
    table = pygmbr.fit("popularity", create_split(True)).recommend("unknown", k=1)
    assert table["item"].to_pylist() == ["steady"]
