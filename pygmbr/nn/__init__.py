"""Message-passing layers, and in the submodules the functions that models share."""

from pygmbr.nn.attention import AttentionConv
from pygmbr.nn.bipn import BIPN
from pygmbr.nn.conv import MeanProp, NormProp, SumConv
from pygmbr.ops.convert import to_sparse_matrix
from pygmbr.ops.sparse import SparseMatrix

# `adjacency`, `dropout` and `linear` are not exported: they would shadow their submodules.
__all__ = [
    "BIPN",
    "AttentionConv",
    "MeanProp",
    "NormProp",
    "SparseMatrix",
    "SumConv",
    "to_sparse_matrix",
]
