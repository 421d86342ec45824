"""The product of a tall matrix with a weight matrix."""

from typing import Any

import torch
from torch import Tensor

from pygmbr.ops.cpu import mark_static_shapes, supports_onednn_matmul

_ROW_STEP = 1024


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight`, for which the trainer can use oneDNN even if `len(x)` varies between steps."""
    is_tall = x.is_cpu and x.dim() == 2 and len(x) >= _ROW_STEP
    return _Linear.apply(x, weight) if is_tall and supports_onednn_matmul() else x @ weight


class _Linear(torch.autograd.Function):
    """Splits the rows at a multiple of `_ROW_STEP`, so that the larger part's shape repeats."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _multiply_in_two_parts(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        split_row = len(x) - len(x) % _ROW_STEP
        with mark_static_shapes():
            grad_weight = x[:split_row].T @ grad[:split_row]
        grad_weight.addmm_(x[split_row:].T, grad[split_row:])
        return _multiply_in_two_parts(grad, weight.T), grad_weight


def _multiply_in_two_parts(x: Tensor, weight: Tensor) -> Tensor:
    out, split_row = x.new_empty(len(x), weight.shape[1]), len(x) - len(x) % _ROW_STEP
    with mark_static_shapes():
        torch.mm(x[:split_row], weight, out=out[:split_row])
    torch.mm(x[split_row:], weight, out=out[split_row:])
    return out
