import pytest
import torch

import pygmbr
from pygmbr.data.graph import build_graph
from pygmbr.data.task import Task
from pygmbr.models.recent import Recent
from pygmbr.models.trending import Trending
from tests.helpers import create_events
from tests.ranking.helpers import create_histories, create_ranker, list_items

DAY = 86_400_000_000
BEHAVIORS = ("dislike", "view", "buy")
ROWS = [
    ("u", "a", "buy", 0),
    ("u", "b", "view", 0),
    ("u", "b", "view", 2 * DAY),
    ("v", "b", "view", 4 * DAY),
    ("u", "c", "view", 4 * DAY),
    ("v", "d", "view", 0),
    ("u", "d", "dislike", 4 * DAY),
]


def create_graph(rows):
    return build_graph(create_events(rows, BEHAVIORS), Task(("buy",), (), {}, "time"))


@pytest.mark.parametrize(
    ("column_count", "expected"), [(4, [0.25, 0.75, 0.5, 0.125]), (3, [1, 1, 0.5, 0.5])]
)
def test_trending_matches_worked_example(column_count, expected):
    graph = create_graph([row[:column_count] for row in ROWS])
    ranker = create_ranker(Trending(half_life_days=2, auxiliary_weight=2), graph)
    scores = ranker.model.score(ranker.encoding, torch.tensor([0]))[0]
    assert scores[graph.events.items.lookup_indices("abcd")].tolist() == expected
    assert ranker.popularity.equal(scores)


def test_zero_half_life_raises():
    with pytest.raises(pygmbr.PygmbrError, match=r"model\.half_life_days must be above 0"):
        Trending(half_life_days=0).build(create_graph(ROWS))


def test_recent_lists_latest_items_and_then_trending():
    graph = create_graph(ROWS)
    a, b, c, d = graph.events.items.lookup_indices("abcd").tolist()
    ranker = create_ranker(Recent(half_life_days=2, auxiliary_weight=2), graph)
    user = torch.from_numpy(graph.events.users.lookup_indices(["u", "unknown"]))
    assert list_items(ranker.rank_items(user, 4)) == [[c, b, a, d], [b, c, a, d]]
    histories = create_histories([(d, 1), (a, 2), (d, 1), (c, 0)])
    assert list_items(ranker.rank_histories(histories, 4)) == [[d, a, b, c]]
