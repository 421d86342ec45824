import numpy as np
import pytest

from pygmbr.data import demo
from pygmbr.data.demo import events_table, generate_events
from pygmbr.errors import PygmbrError

VIEW, CART, BUY = range(3)


@pytest.fixture(scope="module")
def events():
    return generate_events()


def test_seed_determines_events():
    first, repeated, other = (events_table(generate_events(50, 40, seed=s)) for s in (1, 1, 2))
    assert first.equals(repeated)
    assert not first.equals(other)


def test_default_size_and_note(events):
    assert len(events.users) == 2000
    assert 760 < len(events.items) <= 800
    assert len(events) == pytest.approx(60_000, rel=0.05)
    assert (np.bincount(events.user[events.behavior == BUY]) >= 3).mean() > 0.85
    assert "generated" in events.notes[0]


def test_pair_events_follow_funnel_order(events):
    order = np.lexsort((events.time, events.compute_pair_keys()))
    same_pair = np.diff(events.compute_pair_keys()[order]) == 0
    assert (np.diff(events.behavior[order].astype(int))[same_pair] >= 0).all()
    seconds = np.diff(events.time[order])[same_pair] / 1e6
    assert 59 <= seconds.min() < 600
    assert 86_400 < seconds.max() <= 3 * 86_400


def test_repeat_views_and_carts_raise_purchase_rate(events):
    keys, pair = np.unique(events.compute_pair_keys(), return_inverse=True)
    views, carts, buys = (
        np.bincount(pair[events.behavior == b], minlength=len(keys)) for b in (VIEW, CART, BUY)
    )
    assert buys[views >= 3].mean() > buys[views == 2].mean() > buys[views == 1].mean()
    assert buys[carts > 0].mean() > 2 * buys[(carts == 0) & (views > 0)].mean()
    assert 0.1 < (views[buys > 0] == 0).mean() < 0.4


@pytest.mark.parametrize("size", [(200, 100), (2000, 800)])
def test_item_neighbors_beat_popularity_on_unviewed_purchases(size):
    events = generate_events(*size)
    keys = events.compute_pair_keys()
    unviewed = np.flatnonzero(~np.isin(keys, keys[events.behavior == VIEW]))
    held_out = np.random.default_rng(0).choice(unviewed, size[0], replace=False)
    user, item = events.user[held_out], events.item[held_out]
    seen = np.zeros((len(events.users), len(events.items)), dtype=np.float32)
    seen[events.user, events.item] = 1
    seen[user, item] = 0

    def compute_hit_rate(scores):
        scores = np.where(seen[user] > 0, -1, scores)
        return ((scores >= scores[np.arange(len(user)), item, None]).sum(1) <= 10).mean()

    unit = seen / np.sqrt(np.maximum(seen.sum(0), 1))
    assert compute_hit_rate(seen[user] @ unit.T @ unit) > compute_hit_rate(seen.sum(0)) + 0.1


def test_ids_are_uncorrelated_with_interests(events):
    number = np.array([int(text[1:]) for text in events.items.ids.to_pylist()])
    first = np.unique(events.user, return_index=True)[1]
    last = len(events) - 1 - np.unique(events.user[::-1], return_index=True)[1]
    assert abs(np.corrcoef(number[events.item[first]], number[events.item[last]])[0, 1]) < 0.1


def test_blocks_cover_every_user(monkeypatch):
    monkeypatch.setattr(demo, "_BLOCK_EVENTS", 1000)
    assert len(np.unique(generate_events(205, 100).user)) == 205


def test_table_holds_ids_names_and_seconds(events):
    assert events_table(events).slice(5, 1).to_pylist()[0] == {
        "user_id": events.users.ids[events.user[5]].as_py(),
        "item_id": events.items.ids[events.item[5]].as_py(),
        "event_type": events.behaviors[events.behavior[5]],
        "timestamp": events.time[5] / 1e6,
    }


@pytest.mark.parametrize(
    "options", [{"users": 0}, {"items": "many"}, {"seed": -1}, {"users": 2.5}, {"users": 10**12}]
)
def test_invalid_sizes_raise(options):
    with pytest.raises(PygmbrError, match=r"integer|limited to"):
        generate_events(**options)
