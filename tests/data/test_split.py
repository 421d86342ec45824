from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from pygmbr.data.events import Part
from pygmbr.data.split import split_events
from pygmbr.errors import PygmbrError
from tests.helpers import FUNNEL, create_events, generate_rows, get_edge_set, get_held_out_set

seeds = st.integers(0, 10_000)


def count_pairs(split):
    graph = split.graph()
    edges = [graph.get_edges(name).num_edges for name in ("view", "cart", "buy")]
    return (
        edges,
        len(get_held_out_set(split, Part.VALIDATION)),
        len(get_held_out_set(split, Part.TEST)),
    )


@given(seeds, st.sampled_from(["time", "leave_one_out", "ratio"]), st.booleans())
def test_parts_partition_the_target_pairs(seed, rule, timed):
    rows = generate_rows(seed, users=5, count=200, times=30)
    assume(timed or rule != "time")
    split = split_events(create_events([row[: 3 + timed] for row in rows]), rule=rule)
    train, validation, test = (
        get_edge_set(split.graph(), "buy"),
        get_held_out_set(split, 1),
        get_held_out_set(split, 2),
    )
    assert len(train) + len(validation) + len(test) == len(train | validation | test)
    assert train | validation | test == {(str(u), str(i)) for u, i, b, _ in rows if b == "buy"}
    assert get_edge_set(split.graph(Part.VALIDATION), "buy") == train | validation


@given(seeds, st.sampled_from(["time", "leave_one_out", "ratio"]))
def test_split_is_invariant_to_row_order_and_its_sizes_to_renaming(seed, rule):
    rows = generate_rows(seed, users=5, count=200, times=30)
    split, reversed_split = (
        split_events(create_events(ordering), rule=rule) for ordering in (rows, rows[::-1])
    )
    assert split.compute_fingerprint() == reversed_split.compute_fingerprint()
    assert get_held_out_set(split, Part.TEST) == get_held_out_set(reversed_split, Part.TEST)
    renamed = create_events([(f"é{u}", f"00{i}", b, t) for u, i, b, t in rows])
    assert count_pairs(split_events(renamed, rule=rule)) == count_pairs(split)


@given(seeds, st.integers(0, 3))
def test_events_after_cutoff_do_not_change_training_graph(seed, minimum):
    rows = generate_rows(seed, count=250)

    def create_split(rows):
        events = replace(create_events(rows), ordered=False)
        return split_events(events, min_user_events=minimum, min_item_events=minimum)

    split = create_split(rows)
    cut = split.events.time[split.events.part > 0].min()
    seen = {row[:2] for row in rows if row[2] == "buy" and row[3] < cut}
    # New users and items, and many more carts. First purchases keep their times, which set the cut.
    later = [(u + 50, i * 2, b, t) for u, i, b, t in rows if t >= cut and (u, i) not in seen]
    later += [(u, i, "cart", t + 1) for u, i, _, t in later] * 9
    before, after = split.graph(), create_split([r for r in rows if r[3] < cut] + later).graph()
    assert before.behaviors == after.behaviors
    assert before.events.users.ids == after.events.users.ids
    assert before.events.items.ids == after.events.items.ids
    for name in FUNNEL:
        torch.testing.assert_close(
            before.get_edges(name).to_dict(), after.get_edges(name).to_dict()
        )


def test_leave_one_out_holds_out_later_events():
    purchases = [("u", item, "buy", time) for time, item in enumerate("abcd", start=1)]
    others = [
        ("u", "c", "view", 2),
        ("u", "d", "view", 3),
        ("u", "a", "buy", 2),
        ("u", "a", "buy", 9),
    ]
    split = split_events(
        create_events([*purchases, *others, ("v", "a", "buy", 8), ("v", "b", "buy", 9)]),
        rule="leave_one_out",
    )
    assert get_held_out_set(split, Part.VALIDATION) == {("u", "c")} and get_held_out_set(
        split, Part.TEST
    ) == {("u", "d")}
    graph = split.graph()
    assert get_edge_set(graph, "view") == {("u", "c")}
    buys = graph.get_edges("buy")
    attributes = zip(buys.edge_count.tolist(), buys.edge_time.tolist(), strict=True)
    assert sorted(attributes) == [(1, 2), (1, 8), (1, 9), (2, 2)]
    assert get_edge_set(split.graph(Part.VALIDATION), "view") == {("u", "c"), ("u", "d")}


@pytest.mark.parametrize("n", range(3, 31))
def test_ratio_split_sizes(n):
    split = split_events(
        create_events([("u", item, "buy", item) for item in range(n)]), rule="ratio"
    )
    assert get_held_out_set(split, Part.TEST) == {
        ("u", str(item)) for item in range(n * 8 // 10, n)
    }
    assert get_edge_set(split.graph(), "buy") == {("u", str(item)) for item in range(n * 7 // 10)}


def test_edge_weight_is_strength_or_rating_or_behavior_index():
    def get_weights(rating=None, **options):
        rows = [("u", "a", "view"), ("u", "a", "cart")] + [("u", i, "buy") for i in "abc"]
        events = create_events(rows, rating=rating and np.array(rating, dtype=np.float32))
        graph = split_events(events, **options).graph()
        return [graph.get_edges(name).edge_weight.item() for name in FUNNEL]

    assert get_weights() == [1, 2, 3]
    assert get_weights([1.5, 3, 5, 5, 5], strengths={"CART ": 7}) == [1.5, 7, 5]
    assert get_weights([10, 60, 900, 900, 900]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("u", "a", "view")], {}, "'buy' has no events.*view"),
        ([("u", "a", "buy")], {"target": "by"}, "Did you mean 'buy'.*view, cart, buy"),
        ([("u", "a", "buy")], {}, "three target items"),
        ([("u", "a", "buy")], {"rule": "time"}, "needs times"),
        ([("u", "a", "buy")], {"rule": "given"}, "come split"),
        ([("u", "a", "buy")], {"rule": "random"}, "given or time or leave_one_out or ratio"),
        ([("u", "a", "buy", 1), ("u", "b", "buy", 1)], {}, "three distinct times"),
        ([("u", i, "buy") for i in "abc"], {"strengths": {"buy": -1}}, "at least 0"),
        ([("u", i, "buy") for i in "abc"], {"min_item_events": 2}, "No target event is left"),
    ],
)
def test_impossible_split_raises(rows, options, message):
    with pytest.raises(PygmbrError, match=message):
        split_events(create_events(rows), **options).graph()
