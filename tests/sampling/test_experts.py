import torch

from pygmbr.nn.adjacency import adjacency
from pygmbr.sampling.experts import ExpertSampler
from tests import dense
from tests.helpers import create_small_graph


def test_epoch_has_one_pass_per_view_then_a_ranking_pass():
    graph = create_small_graph()
    target = graph.target_pairs()
    views = {"full": adjacency(graph.all_pairs()), "empty": adjacency(target - target)}
    sampler = ExpertSampler(graph.stages(), views, max_rows=10)
    batches = list(sampler.iter_epoch(8, torch.Generator().manual_seed(0)))
    steps = -(-len(target) // 8)
    assert len(batches) == sampler.count_steps(8)
    passes = [getattr(batch, "expert", "ranking") for batch in batches]
    assert passes == ["full"] * steps + ["empty"] * steps + ["ranking"] * steps
    assert sum(len(batch.user) for batch in batches[-steps:]) == len(target)

    first, second = batches[:2]
    assert first.matrix is second.matrix
    sample_counts = (first.matrix.value / views["full"].value).round()
    assert sample_counts.sum() == int(0.8 * len(sample_counts))
    assert sample_counts.max() > 1
    assert len(first.users.unique()) == len(first.items.unique()) == 10
    for stage, behavior in enumerate(graph.auxiliary):
        user, item, label = first.link_batches[stage]
        assert label.tolist() == [1] * 10 + [0] * 30
        assert dense.get_interactions(graph, behavior)[user[:10], item[:10]].all()
