"""Row lookup and its adjoint, scatter-add."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pygmbr.ops.sparse import CSRIndex, SparseMatrix

# From about this many rows, a sparse product is faster on the CPU than `index_add_`.
_MIN_SPMM_ROWS = 6000


def select_rows(x: Tensor, rows: Tensor | None) -> Tensor:
    """`x[rows]`, or `x` itself if `rows` is None."""
    if rows is None:
        return x
    if x.dim() == 2 and _should_use_spmm(rows):
        return _RowLookup.apply(x, rows)
    return x.index_select(0, rows)


def create_scatter_add(index: Tensor, row_count: int) -> Callable[[Tensor], Tensor]:
    """A function, outside autograd, that adds row `n` of its input to output row `index[n]`."""
    if not _should_use_spmm(index):
        return lambda x: x.new_zeros(row_count, x.shape[1]).index_add_(0, index, x)
    one_hot = CSRIndex(torch.arange(len(index) + 1, dtype=torch.int32), index.int(), row_count)
    transposed, _ = one_hot.transposed
    return SparseMatrix(transposed, torch.ones(len(index))).spmm


def _should_use_spmm(index: Tensor) -> bool:
    return index.is_cpu and len(index) >= _MIN_SPMM_ROWS


class _RowLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.row_count = len(x)
        return x.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        return create_scatter_add(rows, ctx.row_count)(grad), None
