import numpy as np
import pyarrow as pa
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import pygmbr
from pygmbr import PygmbrError, from_hetero_data, read_events, split_events
from tests.helpers import FUNNEL, create_small_graph, generate_rows, get_edge_set

ROWS = generate_rows(users=40, items=30, count=900, times=10**6)
USER, ITEM, BEHAVIOR, TIME = (np.array(column) for column in zip(*ROWS, strict=True))
TIME += 1_700_000_000
LOG = {"user_id": USER, "item_id": ITEM, "behavior": BEHAVIOR, "timestamp": TIME}
ORDER = np.random.default_rng(0).permutation(len(ROWS))
EDGE_INDEX = torch.from_numpy(np.stack([USER, ITEM]))
BUY = ("user", "buy", "item")


def create_data(user_type="user", item_type="item", **attributes):
    """Return the log as one edge type per behavior, with shuffled edges."""
    data = HeteroData()
    data[user_type].num_nodes, data[item_type].num_nodes = 45, 35
    for name in ("buy", "view", "cart"):
        rows = ORDER[BEHAVIOR[ORDER] == name]
        store = data[user_type, name, item_type]
        store.edge_index = EDGE_INDEX[:, rows]
        for key, values in attributes.items():
            store[key] = values[rows]
    return data


def assert_same_split(events, log, **options):
    expected = split_events(read_events(pa.table(log), **options))
    assert split_events(events).compute_fingerprint() == expected.compute_fingerprint()


@pytest.mark.parametrize("model", ["lightgcn", "bcipm", "funnel"])
def test_shuffled_graph_trains_like_equal_log(model):
    data = ToUndirected()(create_data("customer", "product", time=torch.from_numpy(TIME)))
    actual, expected = (
        pygmbr.fit(model, split_events(events), max_epochs=1, steps_per_epoch=2).recommend(k=5)
        for events in (from_hetero_data(data), read_events(pa.table(LOG)))
    )
    assert actual.equals(expected)


@pytest.mark.parametrize(
    "time", [TIME * 1.0, TIME * 10**3, TIME * 10**9, TIME.astype("M8[s]"), TIME[:, None]]
)
def test_time_formats_are_equivalent(time):
    assert_same_split(from_hetero_data(create_data(edge_time=time)), LOG)


def test_outlier_times_are_dropped_as_in_log():
    time = np.concatenate([[0, 2**31 - 1], TIME[2:]])
    events = from_hetero_data(create_data(time=time))
    assert events.dropped_rows == {"outlier_time": 2}
    assert_same_split(events, LOG | {"timestamp": time})


def test_behavior_attribute_in_taobao_layout():
    names = ["view", "cart", "buy", "fav"]
    data = HeteroData()
    data["user", "item"].edge_index = EdgeIndex(EDGE_INDEX[:, ORDER])
    data["user", "item"].time = torch.from_numpy(TIME[ORDER])
    data["user", "item"].behavior = torch.tensor([names.index(name) for name in BEHAVIOR[ORDER]])
    data["item", "category"].edge_index = torch.tensor([[0], [0]])
    data["item", "bought_by", "user"].edge_index = EDGE_INDEX.flip(0)
    events = from_hetero_data(data, behavior_names=names)
    assert_same_split(events, LOG)
    assert "category" in events.notes[0] and data.node_types == []
    assert from_hetero_data(data).behaviors == ("0", "1", "2")


def test_ids_and_behavior_selection():
    user_ids, item_ids = np.array([f"u{n}" for n in range(45)]), torch.arange(35) * 7
    events = from_hetero_data(
        create_data(time=TIME),
        user_ids=user_ids,
        item_ids=item_ids,
        behaviors=["Cart", "view"],
        time_attribute=None,
    )
    log = {"user_id": user_ids[USER], "item_id": ITEM * 7, "behavior": BEHAVIOR}
    assert_same_split(events, log, behaviors=["cart", "view"])
    assert events.dropped_rows == {"unselected_behavior": (BEHAVIOR == "buy").sum()}


def test_ratings_become_behaviors():
    rating = (TIME % 10 + 1) / 2
    data = HeteroData()
    data["user", "rates", "movie"].update(
        {"edge_index": EDGE_INDEX, "rating": torch.tensor(rating)}
    )
    assert_same_split(from_hetero_data(data), {"user_id": USER, "item_id": ITEM, "rating": rating})


def test_reversals_are_dropped_by_default():
    data = create_data(time=TIME)
    data["user", "refund", "item"].update({"edge_index": EDGE_INDEX, "time": TIME})
    assert_same_split(from_hetero_data(data), LOG)


def test_own_graph_keeps_ids():
    graph = create_small_graph()
    events = from_hetero_data(graph, behaviors=FUNNEL)
    converted = split_events(events).graph(pygmbr.Part.TEST)
    for name in FUNNEL:
        assert get_edge_set(converted, name) == get_edge_set(graph, name)
        assert torch.equal(converted.get_edges(name).edge_time, graph.get_edges(name).edge_time)


def test_ambiguous_node_types_need_a_parameter():
    data = create_data("a", "b", time=TIME)
    data["b", "bought_by", "a"].edge_index = EDGE_INDEX.flip(0)
    with pytest.raises(PygmbrError, match="Set user_type and item_type"):
        from_hetero_data(data)
    assert_same_split(from_hetero_data(data, user_type="a"), LOG)


@pytest.mark.parametrize(
    ("attributes", "options", "message"),
    [
        ({}, {"user_type": "usr"}, "Did you mean 'user'"),
        ({}, {"time_attribute": "date"}, "Unknown time_attribute 'date'"),
        ({}, {"behaviors": ["by"]}, "Did you mean 'buy'"),
        ({}, {"behavior_names": ["buy"]}, "set behavior_attribute"),
        ({}, {"user_ids": range(44)}, "44 ids for 45 nodes"),
        ({}, {"user_ids": ["u"] * 45}, "duplicates"),
        ({}, {"item_ids": torch.rand(35)}, "one string or integer per node"),
        ({"edge_index": torch.tensor([[0], [35]])}, {}, "item 35, but there are 35 nodes"),
        ({"edge_index": torch.tensor([[0], [-1]])}, {}, "non-negative"),
        ({"edge_index": None}, {}, "needs an edge_index"),
        ({"time": torch.tensor([1])}, {}, "but not view, cart"),
        ({"time": torch.tensor([1, 2])}, {}, "one value per edge"),
        (
            {"kind": torch.tensor([1])},
            {"behavior_attribute": "kind", "behavior_names": ["buy"]},
            "no name for the value 1",
        ),
        ({"score": torch.tensor([9])}, {"rating_attribute": "score"}, "stars from 0 to 5"),
    ],
)
def test_invalid_input_raises(attributes, options, message):
    data = create_data()
    data[BUY].update({"edge_index": torch.tensor([[0], [0]]), **attributes})
    with pytest.raises(PygmbrError, match=message):
        from_hetero_data(data, **options)
