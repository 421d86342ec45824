import numpy as np
import pytest

import pygmbr
from pygmbr.data.events import Part
from pygmbr.data.fingerprint import compute_fingerprint
from pygmbr.data.split import split_events
from pygmbr.errors import PygmbrError
from tests.helpers import FUNNEL, create_events, generate_rows, get_edge_set, get_held_out_set

TRAIN = [*(("u", i, "view") for i in "abc"), *(("u", i, "buy") for i in "ab"), ("v", "a", "buy")]


def create_split(train, validation, test, behaviors=FUNNEL, ordered=True, **options):
    """Split rows that come in three parts. A held-out (user, item) row is a purchase."""
    rows = [row if len(row) > 2 else (*row, "buy") for row in (*train, *validation, *test)]
    part = np.repeat(np.arange(3, dtype=np.int8), [len(train), len(validation), len(test)])
    return split_events(create_events(rows, behaviors, part=part, ordered=ordered), **options)


def get_training_inputs(split):
    """Return all that training, model selection and refitting can read."""
    graphs = (split.graph(part) for part in (Part.TRAIN, Part.VALIDATION))
    fingerprints = [compute_fingerprint(graph.events, graph.task) for graph in graphs]
    return fingerprints, get_held_out_set(split, Part.VALIDATION)


def test_validation_pairs_are_removed_from_training_target_only():
    split = create_split(TRAIN, [("u", "b"), ("u", "d")], [("u", "c")])
    assert get_edge_set(split.graph(), "buy") == {("u", "a"), ("v", "a")}
    assert len(get_edge_set(split.graph(), "view")) == 3
    assert split.graph(Part.VALIDATION).get_edges("buy").edge_count.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("validation", "option", "scope", "view_count"),
    [
        ([], None, "target", 3),
        ([], "all", "all", 2),
        ([("u", "c")], None, "target", 3),
        ([("u", "y")], None, "all", 3),
        ([("u", "c")], "all", "all", 3),
    ],
)
@pytest.mark.parametrize("test_item", ["c", "z"])
def test_scope_follows_option_or_validation(validation, option, scope, view_count, test_item):
    split = create_split(TRAIN, validation, [("v", test_item)], holdout_scope=option)
    assert split.task.scope == scope
    assert (f"holdout_scope={scope}" in " ".join(split.events.notes)) == (option is None)
    assert [user for user, _ in get_held_out_set(split, Part.VALIDATION)] == ["u"]
    assert split.graph().get_edges("view").num_edges == view_count
    assert split.graph(Part.VALIDATION).get_edges("view").num_edges == 3


@pytest.mark.parametrize("has_validation", [False, True])
def test_test_file_of_folder_changes_no_training_input(tmp_path, has_validation):
    rows = generate_rows(users=30, items=80, count=900)
    files = {name: {(u, i) for u, i, b, _ in rows if b == name} for name in FUNNEL}
    viewed = sorted(dict(sorted(files["view"] - files["buy"])).items())
    if has_validation:
        files["validation"] = sorted(files["cart"] - files["buy"])[::5]
    users, items = zip(*viewed, strict=True)
    permuted = list(zip(users, np.random.default_rng(0).permutation(items), strict=True))
    unknown = [(f"new{user}", f"new{item}") for user, item in viewed]
    inputs = []
    for test in (viewed, permuted, unknown):
        for name, pairs in (files | {"test": test}).items():
            (tmp_path / f"{name}.txt").write_text("".join(f"{u} {i}\n" for u, i in pairs))
        split = pygmbr.load_dataset("folder", path=str(tmp_path), min_item_events=8)
        assert len(get_held_out_set(split, Part.TEST)) == len(viewed)
        inputs.append(get_training_inputs(split))
    assert inputs[0] == inputs[1] == inputs[2]


@pytest.mark.parametrize("name", ["share", "dislike", "order"])
def test_test_only_behavior_changes_no_training_input(name):
    # Carts outnumber views, so an order by count would differ from the order by name.
    train = [*TRAIN, *(("v", item, "cart") for item in "abcde")]
    expected = create_split(train, [], [("u", "c")], ordered=False)
    test = [("u", "c"), ("v", "z", name)]
    split = create_split(train, [], test, (name, *FUNNEL), ordered=False)
    assert get_training_inputs(split) == get_training_inputs(expected)
    assert get_edge_set(split.graph(Part.TEST), name) == {("v", "z")}


def test_test_only_negative_feedback_is_excluded_from_served_lists():
    split = create_split(TRAIN, [], [("u", "c"), ("v", "c", "hide")], ("hide", *FUNNEL), False)
    assert pygmbr.fit("popularity", split).recommend("v")["item"].to_pylist() == ["b"]


def test_evaluate_accepts_other_scope_with_equal_training_events():
    held_out = [("u", "b")], [("v", "c")]
    splits = [create_split(TRAIN, *held_out, holdout_scope=scope) for scope in ("target", "all")]
    recommender = pygmbr.fit("visited", splits[0])
    assert pygmbr.evaluate(recommender, splits[1]) == pygmbr.evaluate(recommender, splits[0])


def test_presplit_log_keeps_behaviors_and_scores_first_purchases():
    train = [("u", "a", "view", 1), ("u", "a", "buy", 2), ("u", "b", "view", 3)]
    validation = [("u", "b", "buy", 4), ("u", "c", "view", 5), ("u", "a", "buy", 6)]
    test = [("u", "c", "buy", 7), ("u", "d", "view", 8), ("u", "a", "buy", 9), ("u", "b", "buy", 9)]
    split = create_split([*train, validation[1]], validation, test)
    assert get_held_out_set(split, Part.VALIDATION) == {("u", "b")}
    assert get_held_out_set(split, Part.TEST) == {("u", "c")}
    assert get_edge_set(split.graph(), "buy") == {("u", "a")}
    assert get_edge_set(split.graph(), "view") == {("u", "a"), ("u", "b")}
    assert split.graph(Part.VALIDATION).get_edges("view").edge_count.tolist() == [1, 1, 1]
    assert "2 of 3 test pairs" in split.events.notes[-1]


def test_presplit_log_without_validation_holds_out_latest_events():
    train = [("u", "a", "buy", 1), ("u", "b", "view", 2), ("u", "b", "buy", 3)]
    split = create_split([*train, ("u", "c", "view", 4)], [], [("u", "c", "buy", 5)])
    assert get_held_out_set(split, Part.VALIDATION) == {("u", "b")}
    assert get_edge_set(split.graph(), "view") == {("u", "b")}


def test_few_test_pairs_in_training_are_counted():
    split = create_split(TRAIN, [], [("v", "a"), ("v", "b"), ("v", "c")])
    assert "1 of 3 test pairs" in split.events.notes[-1]
    assert len(get_held_out_set(split, Part.TEST)) == 3


@pytest.mark.parametrize("time", [(), (5,)])
def test_test_pairs_duplicated_in_training_raise(time):
    train = [(*row, *time) for row in TRAIN]
    with pytest.raises(PygmbrError, match="2 of 2 test pairs are also in the training"):
        create_split(train, [], train[-2:])


@pytest.mark.parametrize(
    ("validation", "test", "part"),
    [([("u", "c")], [], "test"), ([("u", "d", "view")], [("u", "c")], "validation")],
)
def test_part_without_target_events_raises(validation, test, part):
    with pytest.raises(PygmbrError, match=f"The {part} data has no 'buy' event"):
        create_split(TRAIN, validation, test)


@pytest.mark.parametrize("rule", ["given", "leave_one_out"])
def test_validation_pairs_in_training_file_give_same_split(rule):
    held_out = [("u", "c")], [("u", "d")]
    split = create_split(TRAIN, *held_out, rule=rule)
    repeated = create_split([*TRAIN, ("u", "c", "buy")], *held_out, rule=rule)
    assert split.compute_fingerprint() == repeated.compute_fingerprint()
    assert ("own split is ignored" in " ".join(split.events.notes)) == (rule != "given")
