"""Saved models and runs store fingerprints. The expected values were computed by release 0.2.0."""

from dataclasses import dataclass

import numpy as np
import pytest

import pygmbr
from pygmbr.data.fingerprint import compute_fingerprint
from pygmbr.data.task import Task
from tests.helpers import FUNNEL, create_events

ROWS = [(f"u{n % 7}", f"é'{n % 23}", FUNNEL[n % 3], n * 10**9) for n in range(150)]
UNTIMED_ROWS = [row[:3] for row in ROWS]
RATINGS = np.arange(150, dtype=np.float32) % 5 + 1
PARTS = np.array([2 * (n > 130 and n % 3 == 2) for n in range(150)], dtype=np.int8)


@pytest.mark.parametrize(
    ("events", "options", "expected"),
    [
        (create_events(ROWS), {}, ("5d2b457ff36b8a93", "dca4339a33524ddf")),
        (create_events(UNTIMED_ROWS), {}, ("52e00b1bd78253fb", "80cdfae94aea506c")),
        (
            create_events(ROWS, rating=RATINGS),
            {"rule": "ratio", "target": ["cart", "buy"]},
            ("6027aa996bd3cc02", "204911e625d75207"),
        ),
        (
            create_events(ROWS),
            {
                "rule": "leave_one_out",
                "exclude": [],
                "strengths": {"buy": 5, "view": 0.5},
                "min_user_events": 2,
                "min_item_events": 3,
            },
            ("b34ae2b0aa9387d0", "adacff420b0a0cc2"),
        ),
        (
            create_events(UNTIMED_ROWS, part=PARTS),
            {"holdout_scope": "all"},
            ("2053fca210318d7b", "32ddac9e4fb9e1cc"),
        ),
    ],
)
def test_fingerprints_match_golden_values(events, options, expected):
    split = pygmbr.split_events(events, **options)
    assert isinstance(split, pygmbr.Split) and isinstance(split.events, pygmbr.Events)
    graph = split.graph()
    assert (split.compute_fingerprint(), compute_fingerprint(graph.events, graph.task)) == expected


def test_fingerprint_ignores_class_name_and_added_fields():
    @dataclass(frozen=True)
    class ExtendedTask(Task):
        horizon: int = 7

    split = pygmbr.split_events(create_events(ROWS))
    assert compute_fingerprint(split.events, ExtendedTask(**vars(split.task))) == "5d2b457ff36b8a93"
