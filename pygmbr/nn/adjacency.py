"""Adjacency matrices of user-item graphs, normalized once.

In a square matrix, user `u` is node `u` and item `i` is node `num_users + i`.
"""

from typing import Literal

import torch
from torch import Tensor

from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.ops.sparse import CSRIndex, SparseMatrix


def biadjacency(pairs: InteractionMatrix, weight: Tensor | None = None) -> SparseMatrix:
    """`R`, users × items."""
    index = CSRIndex(pairs.rowptr.int(), pairs.item.int(), pairs.num_items, backend=pairs.backend)
    ones = torch.ones(len(pairs), device=pairs.keys.device)
    return SparseMatrix(index, ones if weight is None else weight)


def adjacency(
    pairs: InteractionMatrix,
    norm: Literal["symmetric", "row"] | None = "symmetric",
    weight: Tensor | None = None,
) -> SparseMatrix:
    """`A = [[0, R], [Rᵀ, 0]]`, as `D^-1/2 A D^-1/2`, as `D^-1 A`, or unnormalized.

    `D` holds the unweighted degrees. `weight`, one value per pair, multiplies the entries.
    """
    upper = biadjacency(pairs, weight)
    lower = upper.t
    index = CSRIndex(
        torch.cat([upper.index.rowptr[:-1], lower.index.rowptr + len(pairs)]),
        torch.cat([upper.index.col + pairs.num_users, lower.index.col]),
        pairs.num_users + pairs.num_items,
        partition_row=pairs.num_users if _is_degree_imbalanced(pairs) else 0,
        backend=pairs.backend,
    )
    value = torch.cat([upper.value, lower.value])
    degree = index.rowptr.diff()
    if norm is not None:
        scale = degree.float().pow(-0.5 if norm == "symmetric" else -1)
        value = value * scale.repeat_interleave(degree)
        if norm == "symmetric":
            value = value * scale.index_select(0, index.col)
    return SparseMatrix(index, value, symmetric=norm != "row")


def _is_degree_imbalanced(pairs: InteractionMatrix) -> bool:
    """Whether user and item degrees differ enough that balancing the threads outweighs a copy."""
    min_count, max_count = sorted([pairs.num_users, pairs.num_items])
    return max_count >= 2 * min_count and len(pairs) >= 16 * max_count
