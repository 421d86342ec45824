"""Small graphs with different behavior layouts, to parametrize the model tests."""

import pytest

from pygmbr.data.graph import build_graph
from pygmbr.data.task import Task
from tests.helpers import FUNNEL, create_events, create_small_graph, generate_rows

_FOUR_BEHAVIORS = ("view", "collect", "cart", "buy")


def _create_graph(target, behaviors=FUNNEL, empty_behavior=None):
    rows = [row for row in generate_rows(behaviors=behaviors) if row[2] != empty_behavior]
    return build_graph(create_events(rows, behaviors), Task(target, target, {}, "leave_one_out"))


GRAPHS = {
    "one behavior": create_small_graph(behaviors=("buy",), count=40),
    "two behaviors": create_small_graph(behaviors=("view", "buy")),
    "three behaviors": create_small_graph(),
    "four behaviors": create_small_graph(behaviors=_FOUR_BEHAVIORS),
    "empty view": _create_graph(("buy",), empty_behavior="view"),
    "empty cart": _create_graph(("buy",), empty_behavior="cart"),
    "two targets": _create_graph(("cart", "buy"), _FOUR_BEHAVIORS),
    "middle target": _create_graph(("cart",)),
    "all targets": _create_graph(FUNNEL),
    "sparse": create_small_graph(users=400, items=300, count=700),
}


def parametrize_graphs(*excluded_names):
    """Run a test with each of `GRAPHS` as its `graph` argument, except `excluded_names`."""
    graphs = {name: graph for name, graph in GRAPHS.items() if name not in excluded_names}
    return pytest.mark.parametrize("graph", graphs.values(), ids=graphs)
