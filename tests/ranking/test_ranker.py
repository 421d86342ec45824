from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pygmbr
from pygmbr.errors import PygmbrError
from pygmbr.models import create_model
from pygmbr.models.popularity import Popularity
from pygmbr.models.protocols import SparseScores
from pygmbr.ranking.group_cap import GroupCap
from tests import dense
from tests.helpers import create_events, create_small_graph, generate_rows
from tests.ranking.helpers import BUY, CART, VIEW, create_histories, create_ranker, list_items

GRAPH = create_small_graph(users=20, items=200, count=900)


class LastItem(pygmbr.Model):
    """Has sparse scores with no item prior, one of them below every fallback score."""

    def build(self, graph):
        pass

    def encode(self):
        return {}

    def score_candidates(self, encoding, users):
        items = torch.stack([users + 50, torch.full_like(users, -1), users], 1)
        return SparseScores(items, torch.tensor([-7.0, 9.0, 0.5]).expand(len(users), 3))


@pytest.fixture(scope="module", params=["mfbpr", "visited", "recent", "popularity", "ease"])
def ranker(request):
    return create_ranker(create_model(request.param), GRAPH)


def rank_by_brute_force(scores, is_removed, k, groups, max_count):
    listed, counts = [], Counter()
    for item in sorted(range(len(scores)), key=lambda item: -scores[item]):
        if not is_removed[item] and (groups[item] < 0 or counts[groups[item]] < max_count):
            listed.append(item)
            counts[groups[item]] += 1
    return listed[:k]


@given(
    seed=st.integers(0, 1000),
    k=st.sampled_from([1, 5, 500]),
    denied_fraction=st.sampled_from([0, 0.5, 0.98, 1]),
    behaviors=st.sampled_from([(), (CART,), (VIEW, CART, BUY)]),
    group_count=st.sampled_from([0, 2, 30]),
    max_count=st.integers(1, 3),
)
def test_lists_match_brute_force(
    ranker, seed, k, denied_fraction, behaviors, group_count, max_count
):
    torch.manual_seed(seed)
    users = torch.tensor([7, -1, 0, 7, 19])
    denied = torch.rand(GRAPH.num_items) < denied_fraction
    groups = (torch.rand(GRAPH.num_items) ** 8 * (group_count + 0.1)).long()
    groups[groups == group_count] = -1
    cap = GroupCap(groups, max_count) if group_count else None
    lists = ranker.rank_items(users, k, denied, excluded_behaviors=behaviors, cap=cap)

    names = [GRAPH.behaviors[index] for index in (*behaviors, BUY)]
    is_known = (users >= 0).unsqueeze(1)
    is_removed = denied | (dense.get_interactions(GRAPH, *names)[users].bool() & is_known)
    scores = ranker.model.score(ranker.encoding, users.clamp(min=0)).where(
        is_known, ranker.popularity
    )
    assert list_items(lists) == [
        rank_by_brute_force(*row, k, groups.tolist(), max_count)
        for row in zip(scores.tolist(), is_removed.tolist(), strict=True)
    ]
    expected_scores = scores.gather(1, lists[0].clamp(min=0)).masked_fill(lists[0] < 0, -torch.inf)
    torch.testing.assert_close(lists[1], expected_scores)


def test_lists_are_independent_of_block_size(ranker, monkeypatch):
    users = torch.arange(-1, GRAPH.num_users)
    expected = ranker.rank_items(users, 5)
    monkeypatch.setattr("pygmbr.ranking.queries.get_block_size", lambda *_, **__: 3)
    monkeypatch.setattr("pygmbr.ranking.queries._MAX_SPARSE_BLOCK_ROWS", 7)
    assert list_items(ranker.rank_items(users, 5)) == list_items(expected)


def test_fallback_completes_sparse_lists_with_decreasing_scores():
    ranker = create_ranker(LastItem(), GRAPH)
    ranker = replace(ranker, excluded=ranker.excluded.take(ranker.excluded.item < 0))
    lists = ranker.rank_items(torch.tensor([3]), 200)
    order = ranker.popularity.argsort(descending=True, stable=True).tolist()
    assert list_items(lists) == [[3, 53, *(item for item in order if item not in (3, 53))]]
    assert (lists[1].diff() <= 0).all()


def test_history_and_stored_purchases_are_excluded(ranker):
    histories = create_histories([(4, BUY), (5, VIEW)], [(4, BUY), (5, VIEW)], users=[-1, 2])
    bought = set(dense.get_interactions(GRAPH, "buy")[2].nonzero().flatten().tolist())
    for behaviors, removed in ((), {4}), ((VIEW,), {4, 5}):
        lists = list_items(ranker.rank_histories(histories, 500, excluded_behaviors=behaviors))
        remaining = set(range(GRAPH.num_items)) - removed
        assert [*map(set, lists)] == [remaining, remaining - bought]


def test_empty_history_gets_frozen_list(ranker):
    actual = ranker.rank_histories(create_histories([], [], users=[2, -1]), 5)
    torch.testing.assert_close(actual, ranker.rank_items(torch.tensor([2, -1]), 5))


@pytest.mark.parametrize("name", ["visited", "recent", "mfbpr"])
def test_untrained_item_is_listed_unless_filtered_or_bought(name):
    ranker, new_item = create_ranker(create_model(name), GRAPH), GRAPH.num_items + 3
    histories = create_histories(
        [(new_item, VIEW)], [(new_item, VIEW), (new_item, BUY)], [(1, VIEW)]
    )

    def find_new_items(denied):
        lists = list_items(ranker.rank_histories(histories, 500, denied))
        return [[item for item in row if item >= GRAPH.num_items] for row in lists]

    assert ranker.rank_histories(histories, 1)[0][0] == new_item
    assert find_new_items(None) == find_new_items(torch.zeros(300).bool()) == [[new_item], [], []]
    assert find_new_items(torch.zeros(GRAPH.num_items).bool()) == [[], [], []]


def test_excluded_behaviors_cover_users_below_minimum_count():
    rows = [*generate_rows(count=300), ("rare", 3, "view", 0)]
    graph = pygmbr.split_events(create_events(rows), min_user_events=3).graph()
    ranker, (viewed,) = create_ranker(Popularity(), graph), graph.events.items.lookup_indices(["3"])
    lists = ranker.rank_items(torch.tensor([graph.num_users]), 99, excluded_behaviors=[VIEW])
    assert set(list_items(lists)[0]) == set(range(graph.num_items)) - {viewed}


def test_excluded_behaviors_without_events_raise(ranker):
    with pytest.raises(PygmbrError, match="format 1"):
        replace(ranker, events=None).rank_items(torch.tensor([0]), 3, excluded_behaviors=[VIEW])


def test_subclass_score_replaces_inherited_abilities():
    class Reversed(Popularity):
        def score(self, encoding, users):
            return -super().score(encoding, users)

    assert create_ranker(Reversed(), GRAPH).rank_items(torch.tensor([0]), 1)[1] == 0


def test_nan_candidate_score_raises():
    class Diverged(LastItem):
        def score_candidates(self, encoding, users):
            return SparseScores(users.unsqueeze(1), torch.full((len(users), 1), torch.nan))

    with pytest.raises(PygmbrError, match="Scores contain NaN"):
        create_ranker(Diverged(), GRAPH).rank_items(torch.tensor([0]), 3)
