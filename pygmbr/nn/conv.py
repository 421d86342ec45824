"""Weighted-sum graph convolution, and two multi-layer propagations built on it.

Each `edge_index` argument takes any type that `to_sparse_matrix` converts.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pygmbr.errors import PygmbrError
from pygmbr.nn.tables import needed
from pygmbr.ops.convert import Adjacency, Size, to_sparse_matrix
from pygmbr.ops.device import requires_static_shapes
from pygmbr.ops.lookup import select_rows
from pygmbr.ops.sparse import SparseMatrix

# A row slice is transposed again in every step, so slicing is faster only below this fraction.
_MAX_SLICED_FRACTION = 1 / 4


class SumConv(MessagePassing):
    """`out[v] = Σ_w A[v, w] x[w]`: PyG's `LGConv(normalize=False)` as one sparse product.

    Shapes: `x` is `(sources, d)`, or a pair of source and target features for a bipartite graph.
    The output is `(targets, d)`.
    """

    def __init__(self) -> None:
        super().__init__(aggr="add")

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        size: Size | None = None,
    ) -> Tensor:
        x_source, x_target = (x, None) if isinstance(x, Tensor) else x
        source_count, target_count = size or (None, None)
        if source_count not in (None, len(x_source)):
            raise PygmbrError(f"size[0] is {source_count}, but x has {len(x_source)} rows.")
        if target_count is None and x_target is not None:
            target_count = len(x_target)
        matrix = to_sparse_matrix(edge_index, edge_weight, (len(x_source), target_count))
        return self.propagate(
            matrix.to_edge_index(self.fuse),
            size=matrix.shape[::-1],
            x=(x_source, None),
            weight=matrix.value,
            matrix=matrix,
        )

    def at(self, x: Tensor, edge_index: Adjacency, rows: Tensor | None) -> Tensor:
        """`self(x, edge_index)[rows]`, from a slice of the matrix if that is faster.

        `rows=None` selects all rows.
        """
        matrix = to_sparse_matrix(edge_index, size=(len(x), None))
        if rows is not None and _should_slice(matrix, rows):
            return self(x, matrix.select_rows(rows))
        return select_rows(self(x, matrix), rows)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight.unsqueeze(-1) * x_j

    def message_and_aggregate(self, adj_t: Tensor, x: Any, matrix: SparseMatrix) -> Tensor:
        return matrix @ x[0]


class MeanProp(torch.nn.Module):
    """`Σ_l w_l A^l X` for `l = 0..L`; by default the mean over layers (He et al., 2020).

    `A` is used as given, without normalization. With `rows`, only those rows are returned.
    """

    def __init__(self, layers: int, weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.weights = weights or [1 / (layers + 1)] * (layers + 1)
        self.conv = SumConv()

    def reset_parameters(self) -> None:
        self.conv.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        rows: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        matrix = to_sparse_matrix(edge_index, edge_weight, (len(x), len(x)))
        # Horner's rule, so that each layer accumulates into its product in place.
        *lower_weights, last_weight = self.weights
        total = x
        for power, weight in reversed(list(enumerate(lower_weights))):
            layer_rows = None if power else rows
            total = self.conv.at(total, matrix, layer_rows)
            total.add_(select_rows(x, layer_rows), alpha=weight / last_weight)
        return last_weight * (total if lower_weights else select_rows(x, rows))


class NormProp(torch.nn.Module):
    """`X + Σ_l w_l H_l`, where `H_0 = X` and `H_l` is `A H_{l-1}` with L2-normalized rows.

    `A` is used as given, without normalization. With `rows`, only those rows are returned.
    `bias`, of shape `(layers, d)`, is added to each product before its rows are normalized.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        super().__init__()
        self.weights = weights
        self.conv = SumConv()

    def reset_parameters(self) -> None:
        self.conv.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        rows: Tensor | None = None,
        bias: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        matrix = to_sparse_matrix(edge_index, edge_weight, (len(x), len(x)))
        total = select_rows(x, rows)
        for layer, weight in enumerate(self.weights):
            is_last = layer == len(self.weights) - 1
            h = self.conv.at(x, matrix, rows if is_last else None)
            if bias is not None:
                h.add_(bias[layer])
            if is_last or rows is None:
                x, total = add_normalized(total, h, weight)
            else:
                x, _ = add_normalized(None, h, weight)
                total = total.add(select_rows(x, rows), alpha=weight)
        return total


def get_receptive_fields(matrix: SparseMatrix, rows: Tensor, layers: int) -> list[Tensor | None]:
    """For each layer, the rows of its output on which the last layer's `rows` depend.

    None stands for all rows, where restricting the layer would not be faster.
    """
    fields, node_count = [rows], matrix.shape[0]
    while len(fields) < layers and _should_slice(matrix, fields[0]):
        neighbors, _ = matrix.index.select_rows(fields[0])
        field, _ = needed(node_count, fields[0], neighbors.col.long())
        if len(field) > 2 * node_count // 3:
            break
        fields.insert(0, field)
    return [*[None] * (layers - len(fields)), *fields]


def get_harmonic_weights(layers: int) -> list[float]:
    """The layer weights `1, 1/2, 1/3, ...`."""
    return [1 / layer for layer in range(1, layers + 1)]


def add_normalized(total: Tensor | None, h: Tensor, weight: float) -> tuple[Tensor, Tensor]:
    """L2-normalize the rows of `h` in place, and return `h` and `total + weight * h`."""
    return _AddNormalized.apply(h, total, weight)


def _should_slice(matrix: SparseMatrix, rows: Tensor) -> bool:
    return not requires_static_shapes(rows) and len(rows) < _MAX_SLICED_FRACTION * matrix.shape[0]


class _AddNormalized(torch.autograd.Function):
    """Makes a third as many passes over `h` as the same operations under autograd."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, total: Tensor | None, weight: float) -> tuple[Tensor, Any]:
        scale = torch.linalg.vector_norm(h, dim=1, keepdim=True).clamp_(min=1e-12).reciprocal_()
        ctx.mark_dirty(h.mul_(scale))
        ctx.save_for_backward(h, scale)
        ctx.set_materialize_grads(False)
        ctx.weight = weight
        return h, None if total is None else total.add(h, alpha=weight)

    @staticmethod
    def backward(ctx: Any, grad_unit: Tensor | None, grad_total: Tensor | None) -> tuple:
        unit, scale = ctx.saved_tensors
        if grad_total is None:
            grad = grad_unit
        elif grad_unit is None:
            grad, scale = grad_total, scale * ctx.weight
        else:
            grad = grad_unit.add(grad_total, alpha=ctx.weight)
        assert grad is not None
        # `scale * (grad - <grad, unit> unit)`, by the fused kernel of weight normalization.
        grad_h, _ = torch.ops.aten._weight_norm_interface_backward(
            grad.contiguous(), unit, scale, torch.ones_like(scale), 0
        )
        return grad_h, grad_total, None
