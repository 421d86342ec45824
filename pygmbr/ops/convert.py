"""Conversion of PyG's adjacency types to `SparseMatrix`."""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from pygmbr.errors import PygmbrError
from pygmbr.ops.sparse import CSRIndex, SparseMatrix

type Adjacency = Tensor | SparseTensor | SparseMatrix
Size = tuple[int | None, int | None]
"""The numbers of source and target nodes, in PyG's order. None means unknown."""


def to_sparse_matrix(
    edge_index: Adjacency, edge_weight: Tensor | None = None, size: Size | None = None
) -> SparseMatrix:
    """The `(targets, sources)` matrix of a graph, differentiable in the edge weights.

    Args:
        edge_index: a `(2, edges)` tensor or `EdgeIndex` of sources and targets, in any order and
            with any duplicates; or, transposed as in PyG, a torch sparse tensor or a
            `torch_sparse.SparseTensor`. A `SparseMatrix` is returned unchanged.
        edge_weight: one weight per column of a `(2, edges)` tensor; by default 1.
        size: an unknown count is taken from `edge_index` if that has a size, else from the other
            count, else from the largest node index.
    """
    if isinstance(edge_index, Tensor) and edge_index.layout == torch.strided:
        source, target, own_size = _unpack_edge_index(edge_index)
    elif edge_weight is not None:
        raise PygmbrError("edge_weight must be None with a sparse matrix, which has values.")
    elif isinstance(edge_index, SparseMatrix):
        _merge_sizes(size, edge_index.shape[::-1])
        return edge_index
    elif isinstance(edge_index, SparseTensor):
        target, source, edge_weight = edge_index.coo()
        own_size = edge_index.size(1), edge_index.size(0)
    elif isinstance(edge_index, Tensor):
        coo = edge_index.to_sparse_coo().coalesce()
        (target, source), edge_weight = coo.indices(), coo.values()
        own_size = coo.size(1), coo.size(0)
    else:
        raise PygmbrError(
            f"edge_index must be a tensor or a sparse matrix, not {type(edge_index).__name__}."
        )

    if edge_weight is None:
        edge_weight = torch.ones(len(source), device=source.device)
    elif edge_weight.numel() != len(source):
        raise PygmbrError(
            f"edge_weight has {edge_weight.numel()} values, but edge_index has {len(source)} edges."
        )
    shape = _resolve_shape(source, target, _merge_sizes(size, own_size))
    row, order = target.long().sort(stable=True)
    index = CSRIndex.from_sorted_coo(row, source.index_select(0, order), shape)
    return SparseMatrix(index, edge_weight.flatten().index_select(0, order))


def _unpack_edge_index(edge_index: Tensor) -> tuple[Tensor, Tensor, Size]:
    size: Size = None, None
    if isinstance(edge_index, EdgeIndex):
        size, edge_index = edge_index.sparse_size(), edge_index.as_tensor()
    if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        raise PygmbrError(
            "edge_index must be an integer tensor of shape (2, edges), "
            f"not {edge_index.dtype} of shape {tuple(edge_index.shape)}."
        )
    return edge_index[0], edge_index[1], size


def _merge_sizes(requested: Size | None, actual: Size) -> Size:
    if requested is None:
        return actual
    counts = []
    for side, expected, count in zip(("source", "target"), requested, actual, strict=True):
        if None not in (expected, count) and expected != count:
            raise PygmbrError(
                f"edge_index has {count} {side} nodes, but the features or size give {expected}."
            )
        counts.append(expected if count is None else count)
    return counts[0], counts[1]


def _resolve_shape(source: Tensor, target: Tensor, size: Size) -> tuple[int, int]:
    """`(targets, sources)`, checked against the node indices, which the kernels do not check."""
    known_counts = [count for count in size if count is not None]
    if not known_counts:
        known_counts = [int(max(source.max(), target.max())) + 1 if len(source) else 0]
    source_count, target_count = known_counts[0], known_counts[-1]
    for side, index, count in (("source", source, source_count), ("target", target, target_count)):
        invalid = index[(index < 0) | (index >= count)]
        if len(invalid):
            raise PygmbrError(
                f"edge_index has the {side} index {int(invalid[0])}, outside [0, {count}). "
                "For a bipartite graph, pass size=(sources, targets)."
            )
    return target_count, source_count
