"""Sparse-dense products (SpMM and SDDMM) and their gradients."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from pygmbr.ops.backend import Backend
from pygmbr.ops.containers import get_uncached_state
from pygmbr.ops.indexing import compute_offsets, expand_rows

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta state")
warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")

# 4,096 operand rows of 64 floats take 1 MiB. Each block costs one more pass over the output, so
# blocks pay off only if the operand exceeds the cache and each row has enough entries per block.
_BLOCK_WIDTH = 4096
_MIN_BLOCK_COUNT = 8
_MIN_BLOCK_ROW_LENGTH = 24

type _CSRArrays = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class CSRIndex:
    """The sparsity pattern of a matrix, as int32 CSR. An entry may occur more than once.

    On the CPU, SciPy slices and transposes it: its counting sort is five times as fast as torch's.
    """

    rowptr: Tensor
    col: Tensor
    num_cols: int
    partition_row: int = 0
    """If not 0, the CPU multiplies the rows before it and the remaining rows in separate calls.

    Threads get equal row counts, so the load is imbalanced if one partition's rows are longer.
    """
    backend: Backend = "torch"
    """The library that computes SpMM for matrices with this index, its slices and its transpose."""

    @classmethod
    def from_sorted_coo(
        cls, row: Tensor, col: Tensor, shape: tuple[int, int], backend: Backend = "torch"
    ) -> CSRIndex:
        """From coordinates that are sorted by `row`."""
        return cls(_compute_rowptr(row, shape[0]), col.int(), shape[1], backend=backend)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rowptr) - 1, self.num_cols

    @cached_property
    def row(self) -> Tensor:
        return torch.repeat_interleave(self.rowptr.diff(), output_size=len(self.col))

    @cached_property
    def transposed(self) -> tuple[CSRIndex, Tensor]:
        """The transpose, and for each of its entries the entry's index in `self`."""
        if self.col.is_cpu:
            return self._from_scipy(self._to_scipy().T.tocsr())
        sorted_col, entries = self.col.sort(stable=True)
        rowptr, col = _compute_rowptr(sorted_col, self.num_cols), self.row.index_select(0, entries)
        return CSRIndex(rowptr, col.int(), self.shape[0], backend=self.backend), entries.int()

    def select_rows(self, rows: Tensor) -> tuple[CSRIndex, Tensor]:
        """The slice `self[rows]`, and for each of its entries the entry's index in `self`."""
        if self.col.is_cpu:
            return self._from_scipy(self._scipy_matrix[rows.numpy()])
        _, entries = expand_rows(self.rowptr, rows)
        rowptr = compute_offsets(self.rowptr[rows + 1] - self.rowptr[rows])
        col = self.col.index_select(0, entries)
        return replace(self, rowptr=rowptr, col=col, partition_row=0), entries

    def sddmm(self, left: Tensor, right: Tensor) -> Tensor:
        """`<left[row], right[col]>` for every entry, without an `(entries, d)` intermediate."""
        return _SDDMM.apply(left, right, self)

    def __getstate__(self) -> dict[str, Any]:
        return get_uncached_state(self)

    @cached_property
    def _scipy_matrix(self) -> scipy.sparse.csr_array:
        return self._to_scipy()

    def _to_scipy(self) -> scipy.sparse.csr_array:
        """A SciPy matrix whose values are the entry indices."""
        entries = np.arange(len(self.col), dtype=np.int32)
        return scipy.sparse.csr_array((entries, self.col.numpy(), self.rowptr.numpy()), self.shape)

    def _from_scipy(self, matrix: scipy.sparse.csr_array) -> tuple[CSRIndex, Tensor]:
        rowptr, col = (torch.from_numpy(array).int() for array in (matrix.indptr, matrix.indices))
        index = CSRIndex(rowptr, col, matrix.shape[1], backend=self.backend)
        return index, torch.from_numpy(matrix.data)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A CSR matrix for which `matrix @ x` is differentiable in `x` and in `value`.

    The transpose is computed in the first backward pass and cached on `index`. Use `with_values`
    for dropout or attention, so that the matrices share it.
    """

    index: CSRIndex
    value: Tensor
    symmetric: bool = False
    has_column_blocks: bool = False
    """Whether the CPU multiplies a wide, constant matrix in cached column blocks."""

    def __matmul__(self, x: Tensor) -> Tensor:
        return _SpMM.apply(x, self.value, self)

    @property
    def shape(self) -> tuple[int, int]:
        return self.index.shape

    @property
    def t(self) -> SparseMatrix:
        if self.symmetric:
            return self
        # An optimizer updates a parameter in place, which would leave cached values stale.
        is_parameter = self.value.requires_grad and self.value.is_leaf
        return self._compute_transpose() if is_parameter else self._transposed

    def with_values(self, value: Tensor) -> SparseMatrix:
        return SparseMatrix(self.index, value)

    def select_rows(self, rows: Tensor) -> SparseMatrix:
        """The slice `self[rows]`."""
        index, entries = self.index.select_rows(rows)
        return SparseMatrix(index, self.value.index_select(0, entries))

    @cached_property
    def csr(self) -> Tensor:
        """A detached torch CSR tensor that shares this matrix's storage."""
        rowptr, col, value = self.index.rowptr, self.index.col, self.value.detach()
        return torch.sparse_csr_tensor(rowptr, col, value, self.shape, check_invariants=False)

    def to_edge_index(self, fused: bool) -> Tensor:
        """The argument of `MessagePassing.propagate`, which fuses only on a sparse tensor.

        The unfused form is int64: with int32 indices, the gradient of `scatter_add_` is wrong.
        """
        return self.csr if fused else torch.stack([self.index.col, self.index.row]).long()

    def spmm(self, x: Tensor) -> Tensor:
        """`self @ x` outside autograd, in the dtype of `x`."""
        x = x.detach().contiguous()
        if self.index.backend == "torch_sparse":
            return self._sparse_tensor.to(x.dtype).matmul(x)
        if not ((self.index.partition_row or self.has_column_blocks) and x.is_cpu):
            return _compute_spmm(self.index.rowptr, self.index.col, self.value.detach(), x)
        parts = [
            reduce(Tensor.add_, (_compute_spmm(*block, x) for block in blocks))
            for blocks in self._partitions
        ]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def __getstate__(self) -> dict[str, Any]:
        # `copy.deepcopy` fails on a torch CSR tensor, such as the cached `csr`.
        return get_uncached_state(self)

    @cached_property
    def _partitions(self) -> list[list[_CSRArrays]]:
        """The rows before `partition_row` and the remaining rows, each as a sum of blocks."""
        rowptr, col, value = self.index.rowptr, self.index.col, self.value.detach()
        if self.has_column_blocks:
            return [_split_columns(rowptr, col, value)]
        split_row = self.index.partition_row
        offset = int(rowptr[split_row])
        upper = rowptr[: split_row + 1], col[:offset], value[:offset]
        lower = rowptr[split_row:] - offset, col[offset:], value[offset:]
        # Column blocks copy the values, which pays off only for a constant adjacency matrix.
        if self.symmetric and not self.value.requires_grad:
            return [_split_columns(*upper), _split_columns(*lower)]
        return [[upper], [lower]]

    @cached_property
    def _transposed(self) -> SparseMatrix:
        return self._compute_transpose()

    def _compute_transpose(self) -> SparseMatrix:
        index, entries = self.index.transposed
        # A cached transpose must be differentiable even if a backward pass computes it.
        with torch.enable_grad():
            return SparseMatrix(index, self.value.index_select(0, entries))

    @cached_property
    def _sparse_tensor(self) -> Any:
        from torch_sparse import SparseTensor

        return SparseTensor(
            rowptr=self.index.rowptr.long(),
            col=self.index.col.long(),
            value=self.value.detach(),
            sparse_sizes=self.shape,
            is_sorted=True,
            trust_data=True,
        )


def _compute_rowptr(sorted_row: Tensor, row_count: int) -> Tensor:
    rows = torch.arange(row_count + 1, device=sorted_row.device, dtype=sorted_row.dtype)
    return torch.searchsorted(sorted_row, rows, out_int32=True)


def _split_columns(rowptr: Tensor, col: Tensor, value: Tensor) -> list[_CSRArrays]:
    """Split a wide matrix with long rows into column blocks whose operand rows fit in the cache."""
    if not len(col):
        return [(rowptr, col, value)]
    first, last = map(int, col.aminmax())
    starts, row_count = range(first, last + 1, _BLOCK_WIDTH), len(rowptr) - 1
    if len(starts) < _MIN_BLOCK_COUNT or len(col) < _MIN_BLOCK_ROW_LENGTH * len(starts) * row_count:
        return [(rowptr, col, value)]
    block_index = (col - first) // _BLOCK_WIDTH
    masks = (block_index == index for index in range(len(starts)))
    return [
        (torch.searchsorted(entries, rowptr, out_int32=True), col[entries], value[entries])
        for entries in (mask.nonzero().squeeze(1) for mask in masks)
    ]


def _compute_spmm(rowptr: Tensor, col: Tensor, value: Tensor, x: Tensor) -> Tensor:
    # `embedding_bag` is torch's fastest CSR product on the CPU.
    return F.embedding_bag(
        col, x, rowptr, mode="sum", per_sample_weights=value.to(x.dtype), include_last_offset=True
    )


def _compute_sddmm(index: CSRIndex, left: Tensor, right: Tensor) -> Tensor:
    # The gradient of `embedding_bag` with respect to its weights. Unlike `sampled_addmm`, it allows
    # duplicate entries, which negative sampling produces.
    return torch.ops.aten._embedding_bag_per_sample_weights_backward(
        left.contiguous(), right.contiguous(), index.col, index.rowptr, index.row, 0
    )


class _SpMM(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix = matrix
        if value.requires_grad:
            ctx.save_for_backward(x)
        return matrix.spmm(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        matrix, (needs_x, needs_value, _) = ctx.matrix, ctx.needs_input_grad
        grad_x = matrix.t.spmm(grad) if needs_x else None
        grad_value = _compute_sddmm(matrix.index, grad, *ctx.saved_tensors) if needs_value else None
        return grad_x, grad_value, None


class _SDDMM(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, index: CSRIndex) -> Tensor:
        ctx.index = index
        ctx.save_for_backward(left, right)
        return _compute_sddmm(index, left, right)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        left, right = ctx.saved_tensors
        matrix = SparseMatrix(ctx.index, grad.contiguous())
        return matrix.spmm(right), matrix.t.spmm(left), None
