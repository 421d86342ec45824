import pytest
import torch

from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.sampling.users import UserSampler
from tests import dense
from tests.helpers import create_small_graph


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("max_triples", "exclude_all"), [(1, True), (3, False)])
def test_epoch_yields_expected_triple_count_per_user(seed, max_triples, exclude_all):
    graph = create_small_graph(seed)
    sampler = UserSampler(graph.stages(), graph.all_pairs() if exclude_all else None, max_triples)
    batches = list(sampler.iter_epoch(5, torch.Generator().manual_seed(seed)))
    assert sum(batch.size for batch in batches) == graph.num_users
    for stage, r in enumerate(dense.get_stages(graph)):
        excluded = dense.get_interactions(graph, *graph.behaviors) if exclude_all else r
        parts = [batch.triples[stage] for batch in batches]
        assert all((part.user.diff() >= 0).all() for part in parts)
        user, positive, negatives, _ = map(torch.cat, zip(*parts, strict=True))
        assert user.bincount(minlength=len(r)).tolist() == r.sum(1).clamp(max=max_triples).tolist()
        assert r[user, positive].all()
        assert not excluded[user, negatives[:, 0]].any()


def test_positives_are_uniform_and_users_without_a_triple_are_skipped():
    # User 0 has every item, user 1 has three, and user 2 none.
    pairs = InteractionMatrix(torch.arange(7), 3, 4)
    sampler = UserSampler([pairs, pairs - pairs])
    assert len(sampler) == 1
    triples, empty = sampler.sample_batch(
        torch.zeros(3000, dtype=torch.long), torch.Generator()
    ).triples
    assert (triples.user == 1).all()
    assert ((triples.positive.bincount() - 1000).abs() < 100).all()
    assert not len(empty.user)
