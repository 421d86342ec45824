import pytest

SHOP = "user,item,event\n1,a,View\n1,b,buy \n2,a,BUY\n3,c,remove_from_cart\n"


def create_rating_log(*values):
    return "user;item;rating\n" + "".join(f"1;{n};{value}\n" for n, value in enumerate(values))


def list_behaviors(events):
    return [events.behaviors[code] for code in events.behavior]


def test_reversals_are_dropped_by_default(read_log):
    events = read_log(SHOP)
    assert (events.behaviors, events.ordered) == (("buy", "view"), False)
    assert list_behaviors(events) == ["view", "buy", "buy"]
    assert sorted(events.users.ids.to_pylist()) == ["1", "2"]
    assert events.notes[0].startswith("Left out 1 row of 'remove_from_cart'")


def test_listed_behaviors_keep_their_order(read_log, list_rows):
    events = read_log(SHOP, behaviors=["Remove_From_Cart", "BUY"])
    assert (events.behaviors, events.ordered) == (("remove_from_cart", "buy"), True)
    assert list_rows(events) == [
        ("1", "b", "buy"),
        ("2", "a", "buy"),
        ("3", "c", "remove_from_cart"),
    ]
    assert events.notes == ("Left out 1 row of 'view': not in dataset.behaviors.",)


def test_behavior_names_are_unicode_normalized(read_log):
    assert read_log("user,item,type\n1,a,aim\u00e9\n1,b,AIME\u0301\n").behaviors == ("aimé",)


def test_numeric_codes_are_behaviors(read_log):
    assert list_behaviors(read_log("user,item,type\n1,a,4.0\n1,b,1\n", behaviors=[4, 1])) == [
        "4",
        "1",
    ]


def test_absent_behavior_raises_unless_allowed(read_log, get_error):
    assert "buy, remove_from_cart, view" in get_error(SHOP, behaviors=["cart", "buy"])
    events = read_log(SHOP, behaviors=["cart", "buy"], allow_absent=True)
    assert (events.behaviors, list_behaviors(events)) == (("cart", "buy"), ["buy", "buy"])
    for text in (SHOP, "user,item,event\n", ""):
        events = read_log(text, behaviors=["cart"], allow_absent=True)
        assert (events.behaviors, len(events), len(events.users)) == (("cart",), 0, 0)


def test_star_ratings_map_to_default_behaviors(read_log):
    events = read_log(create_rating_log(5, "3,5", 2, "2.5", 4, 0))
    assert (events.behaviors, events.ordered) == (("dislike", "neutral", "like"), True)
    assert list_behaviors(events) == ["like", "neutral", "dislike", "neutral", "like", "dislike"]
    assert events.rating.tolist() == [5, 3.5, 2, 2.5, 4, 0]


@pytest.mark.parametrize("values", [(4, 10), (-1, 4), (0, 1)])
def test_non_star_ratings_require_thresholds(get_error, values):
    assert "dataset.thresholds" in get_error(create_rating_log(*values))


def test_thresholds_bin_ratings(read_log):
    events = read_log(
        create_rating_log(1800, 9, 60, 10), thresholds={"watch": 60, "finish": 1800, "glance": 10}
    )
    assert events.behaviors == ("glance", "watch", "finish")
    assert list_behaviors(events) == ["finish", "watch", "glance"]
    assert events.rating.tolist() == [1800, 60, 10]
    assert "1 row below" in events.notes[0]


def test_thresholds_apply_to_rows_with_a_number(read_log):
    text = "user,item,action,seconds\n1,a,play,70\n1,a,share,\n1,b,,12\n1,b,like,NULL\n"
    events = read_log(text, columns={"rating": "seconds"}, thresholds={"glance": 10, "watch": 60})
    assert list_behaviors(events) == ["watch", "share", "glance", "like"]
    assert (events.rating, events.ordered) == (None, False)


def test_behavior_column_takes_precedence_over_rating(read_log):
    events = read_log("user,item,event,rating\n1,a,buy,good\n")
    assert list_behaviors(events) == ["buy"]
    assert "'rating'" in events.notes[0]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (create_rating_log(4, ""), {}, "line 3: the rating is empty"),
        (create_rating_log(4, "good"), {}, "line 3: cannot read 'good'"),
        ('user,item,rating\n1,2,"1,234"\n', {"thresholds": {"a": 0}}, "thousands"),
        (create_rating_log(1, 2), {"thresholds": {"a": 5}}, "no event is left"),
        (create_rating_log(4), {"thresholds": {"a": 1, "b": 1}}, "dataset.thresholds"),
        (create_rating_log(4), {"thresholds": [1, 2]}, "dataset.thresholds"),
        (SHOP, {"thresholds": {"a": 1}}, "dataset.columns.rating"),
        (SHOP, {"behaviors": ["buy", "Buy"]}, "once"),
        (SHOP + "".join(f"1,a,e{n}\n" for n in range(70)), {}, "limit of 64"),
        (SHOP + "1,a,vi", {}, "line 6: the behavior 'vi'"),
    ],
)
def test_invalid_input_raises(get_error, text, options, cause):
    assert cause in get_error(text, **options)
