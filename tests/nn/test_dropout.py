import pytest
import torch

from pygmbr.nn.dropout import dropout


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_drop_rate_per_column_and_scaling(rate):
    torch.manual_seed(0)
    out = dropout(torch.ones(20001, 4), rate, training=True)
    assert (out == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.015)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)


@pytest.mark.parametrize("shape", [(0,), (1,), (5, 3)])
def test_accepts_any_shape_and_is_identity_in_eval_mode(shape):
    x = torch.ones(shape)
    assert dropout(x, 0.5, training=True).shape == shape
    assert dropout(x, 0.5, training=False) is x
