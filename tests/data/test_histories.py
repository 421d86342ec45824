from dataclasses import replace

import numpy as np
import torch

from pygmbr.data.histories import UserHistories
from tests.helpers import create_events, generate_rows


def list_rows(histories):
    events = list(zip(*(c.tolist() for c in (histories.time, histories.behavior, histories.item))))  # noqa: B905
    bounds = histories.rowptr.tolist()
    return [events[bounds[row] : bounds[row + 1]] for row in range(len(histories))]


def test_from_events_sorts_independently_of_input_order():
    events = create_events(generate_rows(times=5))
    rows = list(zip(events.user, events.time, events.behavior, events.item, strict=True))
    expected = [sorted(row[1:] for row in rows if row[0] == u) for u in range(len(events.users))]
    for order in (np.arange(len(events)), np.random.default_rng(0).permutation(len(events))):
        assert list_rows(UserHistories.from_events(events.take(order))) == expected


def test_take_repeats_rows_and_maps_negative_index_to_empty_row():
    histories = UserHistories.from_events(create_events(generate_rows()))
    taken, rows = histories.take(torch.tensor([3, -1, 3, 0])), list_rows(histories)
    assert list_rows(taken) == [rows[3], [], rows[3], rows[0]]
    assert taken.user.tolist() == [3, -1, 3, 0]


def test_concatenate_restores_filtered_rows():
    rows = [(*row[:3], time) for time, row in enumerate(generate_rows())]
    histories = UserHistories.from_events(create_events(rows))
    is_view = histories.get_behavior_mask([0])
    views, others = histories.filter_events(is_view), histories.filter_events(~is_view)
    assert list_rows(views) == [[e for e in row if e[1] == 0] for row in list_rows(histories)]
    assert list_rows(views.concatenate(others)) == list_rows(histories)
    assert views.concatenate(replace(others, time=None)).time is None
