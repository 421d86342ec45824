import pytest
import torch

from pygmbr.models import create_model
from pygmbr.nn.parameters import (
    create_block_identity_weight,
    create_parameter_groups,
    create_weight,
)
from tests.helpers import create_small_graph

# As release 0.2.0 grouped them: the embedding group, the learning-rate scale, and the other group.
# Checkpoints store optimizer state in this order.
RELEASED_GROUPS = {
    "bcipm": ("table", 6.0, "network.weight network.bias network.behavior"),
    "gcmc": ("tables.0 tables.1 tables.2", 0.03, "weight basis mixture"),
    "mbcgcn": ("table", 0.01, "maps.0 maps.1"),
    "mbgcn": ("table", 1.0, "behavior_weight weight item_weight relevance"),
    "mmgcn": (
        "table tables.0 tables.1 tables.2",
        0.1,
        "message_weight self_weight out_weight self_bias out_bias",
    ),
    "ngcf": ("table", 0.1, "weight"),
    "rgcn": ("table", 0.001, "self_weight relation_weight decoder"),
    "sagittarius": (
        "table gru.weight_ih_l0 gru.weight_hh_l0 gru.bias_ih_l0 gru.bias_hh_l0 next_item.weight",
        0.01,
        "combine.0 merge rank_form click_form",
    ),
    "smbrec": ("table", 0.003, "behavior_weight user_weight item_weight bias"),
}


def test_create_weight_initializes_each_matrix():
    stack = create_weight(2, 3, 4, 4, init=torch.nn.init.eye_)
    assert torch.equal(stack, torch.eye(4).expand(2, 3, 4, 4))


def test_block_identity_weight_averages_input_blocks():
    x = torch.randn(5, 3, 4)
    weight = create_block_identity_weight(12, 4, init="identity", scale=1 / 3)
    torch.testing.assert_close(x.flatten(1) @ weight, x.mean(1))
    assert create_block_identity_weight(12, 4, init="xavier").count_nonzero() == 48


def test_parameter_groups_ignore_attribute_names():
    model = torch.nn.Module()
    model.first, model.table, model.last = (create_weight(size, 1) for size in (1, 2, 3))
    groups = create_parameter_groups(model, [model.last, model.first], 2.0, 0.25)
    actual = [(group["lr"], [len(p) for p in group["params"]]) for group in groups]
    assert actual == [(2.0, [1, 3]), (0.5, [2])]


@pytest.mark.parametrize("name", RELEASED_GROUPS)
def test_parameter_groups_match_release(name):
    # BCIPM's default scale depends on the graph.
    model = create_model(name, **({"network_lr_scale": 6.0} if name == "bcipm" else {}))
    model.build(create_small_graph(users=30, items=40))
    keys = {parameter: key for key, parameter in model.named_parameters()}
    actual = [
        (group["lr"], " ".join(keys[p] for p in group["params"]))
        for group in model.get_parameter_groups(1.0)
    ]
    embedding_keys, scale, other_keys = RELEASED_GROUPS[name]
    assert actual == [(1.0, embedding_keys), (scale, other_keys)]
