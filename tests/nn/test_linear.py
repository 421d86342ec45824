import pytest
import torch
from torch.backends import mkldnn
from torch.utils._python_dispatch import TorchDispatchMode

from pygmbr.nn import BIPN
from pygmbr.nn.linear import linear
from pygmbr.ops.cpu import enable_onednn_matmul
from tests.gradients import assert_close_with_gradients


@pytest.fixture(autouse=True)
def _assume_onednn_support(monkeypatch):
    for target in (
        "pygmbr.nn.linear.supports_onednn_matmul",
        "pygmbr.ops.cpu.supports_onednn_matmul",
        "pygmbr.ops.cpu._is_float32_exact",
    ):
        monkeypatch.setattr(target, lambda: True)


class PrecisionRecorder(TorchDispatchMode):
    """Records the global matmul precision at every kernel call."""

    def __init__(self):
        super().__init__()
        self.precisions = set()

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        self.precisions.add(mkldnn.matmul.fp32_precision)
        return kernel(*args, **kwargs or {})


@pytest.mark.parametrize("row_count", [0, 1023, 1024, 2500])
def test_linear_matches_matmul(row_count):
    x = torch.randn(row_count, 20, requires_grad=True)
    weight = torch.randn(20, 30, requires_grad=True)
    assert_close_with_gradients(linear(x, weight), x @ weight, (x, weight), rtol=1e-4, atol=1e-3)


def test_precision_flag_changes_only_when_the_caller_enables_it():
    users, items = torch.randn(3, 4), torch.randn(2000, 4, requires_grad=True)
    layer = BIPN(4, 1, True, True, True)
    edge_index = torch.stack([torch.randint(2000, (5000,)), torch.randint(3, (5000,))])

    def record_precisions():
        with PrecisionRecorder() as recorder:
            layer(users, torch.zeros(3, dtype=torch.long), items, edge_index).sum().backward()
        return recorder.precisions

    initial_precision = mkldnn.matmul.fp32_precision
    with enable_onednn_matmul(has_static_shapes=False):
        assert record_precisions() == {initial_precision, "bf16"}
    assert record_precisions() == {initial_precision}
