import pytest
import torch

from pygmbr.nn.losses import compute_user_item_norms
from pygmbr.nn.tables import count_users_and_items, needed
from tests.gradients import assert_close_with_gradients


@pytest.mark.parametrize("user_scale", [0.0, 1.0])
def test_user_item_norms_match_autograd(user_scale):
    x = torch.cat([user_scale * torch.randn(3, 4), torch.randn(5, 4)]).requires_grad_()
    expected = torch.stack([x[:3].norm(), x[3:].norm()])
    assert_close_with_gradients(compute_user_item_norms(x, 3), expected, x)


def test_needed_returns_distinct_rows_and_inverse_map():
    rows, inverse = needed(9, torch.tensor([7, 2]), torch.tensor([[2, 4]]))
    assert rows.tolist() == [2, 4, 7]
    assert inverse[rows].tolist() == [0, 1, 2]


@pytest.mark.parametrize(("rows", "expected"), [([2, 4, 7], [1, 2]), (range(9), [4, 5])])
def test_count_users_and_items(rows, expected):
    assert count_users_and_items(torch.tensor(rows), 4, 9) == expected
