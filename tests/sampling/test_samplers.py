from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.sampling.base import NegativeSampler
from pygmbr.sampling.behaviors import BehaviorSampler
from pygmbr.sampling.edges import EdgeSampler
from pygmbr.sampling.sequences import get_latest_items
from tests import dense
from tests.helpers import create_small_graph


@given(st.lists(st.sets(st.integers(0, 7), max_size=7), min_size=1, max_size=4))
def test_negatives_are_uniform_over_candidates(interacted):
    pair_list = [(user, item) for user, items in enumerate(interacted) for item in items]
    pairs = InteractionMatrix.from_indices(
        *torch.tensor(pair_list, dtype=torch.long).view(-1, 2).T, len(interacted), 8
    )
    negatives = NegativeSampler(pairs).sample_items(
        torch.arange(len(interacted)), 4000, torch.Generator()
    )
    for items, row in zip(interacted, negatives, strict=True):
        expected = torch.tensor([(item not in items) / (8 - len(items)) for item in range(8)])
        frequencies = row.bincount(minlength=8) / 4000
        assert ((frequencies > 0) == (expected > 0)).all() and (
            frequencies - expected
        ).abs().max() < 0.04


def test_epoch_visits_each_pair_once_and_skips_users_without_negatives():
    pairs = InteractionMatrix.from_indices(
        torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor([0, 1, 2, 0, 2, 1]), 3, 3
    )
    batches = list(EdgeSampler(pairs, negatives=5).iter_epoch(2, torch.Generator()))
    user, positive, negatives, _ = (torch.cat(column) for column in zip(*batches, strict=True))
    assert sorted(zip(user.tolist(), positive.tolist(), strict=True)) == [(1, 0), (1, 2), (2, 1)]
    assert (negatives[user == 1] == 1).all()


@pytest.mark.parametrize("run", [1, 4])
def test_behavior_sampler_yields_one_triple_per_pair(run):
    graph = create_small_graph(users=30, items=20)
    stages = [dense.get_interactions(graph, name) for name in graph.behaviors]
    interacted, seen, triples = sum(stages), [], Counter()
    sampler = BehaviorSampler(graph.stages(), graph.all_pairs(), 4, run)
    for batch in sampler.iter_epoch(16, torch.Generator()):
        (user, behavior, items), ranked, positive, negative, _ = batch
        seen += torch.stack([behavior, user, items[:, 0]], 1).tolist()
        triples.update(ranked.tolist())
        assert not interacted[user[:, None], items[:, 1:]].any()
        assert stages[-1][ranked, positive].all() and not interacted[ranked, negative].any()
    assert sorted(seen) == torch.stack(stages).nonzero().tolist()
    assert triples == Counter(user for _, user, _ in seen if stages[-1][user].any())


def test_latest_items_are_in_time_order():
    pairs = InteractionMatrix.from_indices(
        torch.tensor([0, 0, 0, 0, 2]), torch.tensor([0, 1, 2, 3, 1]), 3, 4
    )
    sequences = get_latest_items(pairs, torch.tensor([30, 10, 40, 20, 5]), 3)
    assert sequences.tolist() == [[3, 0, 2], [-1, -1, -1], [-1, -1, 1]]
