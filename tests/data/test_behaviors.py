import pytest

import pygmbr
from pygmbr.data.behaviors import is_negative_feedback, is_reversal
from pygmbr.data.events import normalize_behavior_name
from pygmbr.data.split import split_events
from tests.helpers import create_events, generate_rows

NEGATIVE_NAMES = (
    "dislike,Disliked,item_dislike,not_interested,NotInterested,not interested,uninterested,hide,"
    "hide_item,hideItem,hidden,thumbs_down,thumb-down,ThumbsDown,downvote,is_hate,neg,block,"
    "dont_recommend,don't like,see_less,swipe_left"
)
REVERSAL_NAMES = "remove_from_cart,refund,unlike,undislike,undo_dislike,remove_dislike,unhide"
OTHER_NAMES = "view,like,thumbs_up,interested,download,whatever,negotiate,block_click,content_like"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (NEGATIVE_NAMES, (True, False)),
        (REVERSAL_NAMES, (False, True)),
        (OTHER_NAMES, (False, False)),
    ],
)
def test_names_are_classified(labels, expected):
    for name in map(normalize_behavior_name, labels.split(",")):
        assert (is_negative_feedback(name), is_reversal(name)) == expected, name


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("buy", "cart", "fav", "pv"), ("pv", "fav", "cart", "buy")),
        (("2", "1", "buy", "3"), ("2", "1", "3", "buy")),
        (
            ("buy", "cart", "view", "remove_from_cart", "not_interested"),
            ("not_interested", "remove_from_cart", "view", "cart", "buy"),
        ),
    ],
)
def test_order_is_inferred_from_names_or_counts(names, expected):
    events = create_events(generate_rows(count=900, behaviors=names), names, ordered=False)
    assert split_events(events).events.behaviors == expected


@pytest.mark.parametrize("ordered", [False, True])
def test_negative_feedback_is_not_recommended_by_default(ordered):
    names = ("view", "remove_from_cart", "thumbs_down", "buy")
    rows = generate_rows(items=40, count=400, behaviors=names)
    events = create_events(rows, names, ordered=ordered)

    def find_recommended_behaviors(**options):
        split = split_events(events, **options)
        lists = pygmbr.refit(pygmbr.fit("visited", split), split).recommend(k=40).to_pydict()
        pairs = set(zip(lists["user"], lists["item"], strict=True))
        return {name for user, item, name, _ in rows if (str(user), str(item)) in pairs}

    assert find_recommended_behaviors() == {"view", "remove_from_cart"}
    assert "thumbs_down" in find_recommended_behaviors(exclude="buy")
