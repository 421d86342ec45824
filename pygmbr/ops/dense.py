"""Dense operations for which torch's default CPU kernel is slow."""

from functools import cache

import torch
from torch import Tensor

from pygmbr.ops.cpu import supports_onednn_matmul

# With fewer rows, repacking the right-hand matrix costs more than the faster kernel saves.
_MIN_ONEDNN_ROWS = 48


def compute_inner_products(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`, outside autograd.

    It calls oneDNN directly, without the global precision flag, which serving threads share.
    oneDNN compiles a kernel for each shape, so use it where shapes repeat.
    """
    is_eligible = left.is_cpu and left.dtype == torch.float32 and len(left) >= _MIN_ONEDNN_ROWS
    if is_eligible and _is_onednn_faster() and not torch.is_grad_enabled():
        return torch.ops.mkldnn._linear_pointwise(
            left.contiguous(), right.contiguous(), None, "none", [], ""
        )
    return left @ right.T


@cache
def _is_onednn_faster() -> bool:
    """On Intel's CPUs, MKL is about a tenth faster for blocks of scores."""
    return supports_onednn_matmul() and "Intel" not in torch.cpu.get_capabilities()["cpu_name"]


def tanh(x: Tensor) -> Tensor:
    """Computed as `2 σ(2x) - 1`: MKL's tanh takes ten times as long as the sigmoid on AMD CPUs."""
    return 2 * (2 * x).sigmoid_() - 1
