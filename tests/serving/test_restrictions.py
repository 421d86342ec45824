from collections import Counter

import pytest

from pygmbr import PygmbrError, load
from tests.serving.helpers import ATTRIBUTES, ROWS, list_items

SESSION = [{"item": item, "behavior": "view"} for item in ("i4", "i31", "unseen", "i0")]
METHODS = {
    "user": lambda model, **options: model.recommend("u1", **options),
    "fallback": lambda model, **options: model.recommend("unknown", **options),
    "session": lambda model, **options: model.recommend_for_session(SESSION, "u2", **options),
    "similar": lambda model, **options: model.find_similar_items("i3", **options),
    "new_item": lambda model, **options: model.find_similar_items("i30", **options),
}


@pytest.fixture(params=METHODS)
def get_list(request, shop, tmp_path):
    shop.save(tmp_path)
    model = load(tmp_path)
    return lambda **options: list_items(METHODS[request.param](model, **options))


def test_filter_keeps_matching_items_in_order(get_list):
    rows = [ATTRIBUTES[item] for item in get_list(k=99) if item in ATTRIBUTES]
    expected = [row["item"] for row in rows if row["category"] != "desk" and row["price"] > 35]
    expression = "category != 'desk' and price > 35"
    assert get_list(k=4, filter=expression) == expected[:4]
    assert get_list(k=4, filter=expression, deny=expected[0]) == expected[1:5]
    assert get_list(filter=expression, allow=[expected[1], "unseen", "i2"]) == [expected[1]]


@pytest.mark.parametrize("padding", [0, 100])
def test_allow_and_deny_cover_untrained_items(get_list, padding):
    complete, ids = get_list(k=99), ["i4", "i31", "unseen", *map(str, range(padding))]
    assert get_list(k=8, deny=ids) == [item for item in complete if item not in ids][:8]
    assert get_list(allow=ids) == [item for item in complete if item in ids]


def test_cap_keeps_best_items_of_each_group(get_list):
    complete, counts, expected = get_list(k=99), Counter(), []
    for item in complete[1:]:
        group = ATTRIBUTES[item]["category"] if item in ATTRIBUTES else item
        counts[group] += 1
        expected += [item] * (counts[group] <= 2)
    assert get_list(k=7, group_by="category", max_per_group=2, deny=complete[0]) == expected[:7]


def test_exclude_adds_behaviors_including_held_out_events(recommender, tmp_path):
    recommender.save(tmp_path)
    model, items = load(tmp_path), set(recommender.items.ids.to_pylist())
    for user in ("u1", "u2", "u3"):
        seen = {row[1] for row in ROWS if row[0] == user and row[2] != "cart"}
        assert set(list_items(model.recommend(user, k=99, exclude=[" View"]))) == items - seen
        table = model.recommend_for_session(SESSION, user, k=99, exclude="view")
        assert set(list_items(table)) == items - seen - {"i4", "i0"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": "colour = 'red'"}, "Unknown item attribute 'colour'"),
        ({"filter": 5}, "filter must be"),
        ({"group_by": "category"}, "used together"),
        ({"max_per_group": 2}, "used together"),
        ({"group_by": "category", "max_per_group": 0}, "max_per_group must be"),
        ({"group_by": "brand", "max_per_group": 1}, "Unknown item attribute 'brand'"),
        ({"exclude": ["veiw"]}, "Did you mean 'view'"),
    ],
)
def test_invalid_restriction_raises_before_first_batch(shop, options, message):
    with pytest.raises(PygmbrError, match=message):
        shop.batches(**options)


def test_filter_without_attributes_raises(visited):
    assert visited.recommend("u1", filter=" ").equals(visited.recommend("u1"))
    with pytest.raises(PygmbrError, match=r"dataset\.items"):
        visited.recommend("u1", filter="price < 5")
