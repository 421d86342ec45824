"""Histories and rankers for tests."""

import torch

from pygmbr.data.histories import UserHistories
from pygmbr.ranking.ranker import Ranker
from pygmbr.testing.contract import build_first_variant

VIEW, CART, BUY = range(3)


def create_histories(*rows, users=None, has_times=True):
    """Create histories from lists of (item, behavior), in time order."""
    events = [(row, *event) for row, row_events in enumerate(rows) for event in row_events]
    row, item, behavior = torch.tensor(events, dtype=torch.long).reshape(-1, 3).T
    time = torch.arange(len(row)) if has_times else None
    user = torch.tensor(users or [-1] * len(rows))
    return UserHistories.from_columns(row, item, behavior, time, user=user)


def create_ranker(model, graph):
    return Ranker.from_graph(build_first_variant(model, graph), graph)


def list_items(lists):
    return [[item for item in row if item >= 0] for row in lists[0].tolist()]
