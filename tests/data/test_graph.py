import pytest
import torch
from torch_geometric.transforms import RandomLinkSplit

from tests.helpers import FUNNEL, create_small_graph


@pytest.mark.parametrize("behaviors", [(), ("view",), FUNNEL])
def test_interactions_are_correct_after_random_link_split(behaviors):
    torch.manual_seed(0)
    graph = create_small_graph(count=300)
    graph, _, _ = RandomLinkSplit(edge_types=graph.edge_types, neg_sampling_ratio=0)(graph)
    expected = torch.zeros(graph.num_users, graph.num_items, dtype=torch.bool)
    for name in behaviors:
        expected[*graph.get_edges(name).edge_index] = True
    matrix = graph.get_interactions(behaviors)
    users, items = torch.arange(graph.num_users), torch.arange(graph.num_items)
    assert torch.equal(matrix.contains(users[:, None], items), expected)
    assert torch.equal(matrix.user_degree, expected.sum(1))


def test_duplicate_edges_count_once():
    graph = create_small_graph()
    edges, expected = graph.get_edges("buy"), graph.target_pairs().keys
    edges.edge_index = edges.edge_index.repeat_interleave(2, dim=1)
    assert torch.equal(graph.target_pairs().keys, expected)
