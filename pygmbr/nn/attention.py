"""Dot-product attention over neighbors, with one scalar of memory per edge."""

from typing import Any, Literal

from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

from pygmbr.ops.convert import Adjacency, to_sparse_matrix
from pygmbr.ops.sparse import SparseMatrix
from pygmbr.options import check_value

QuerySide = Literal["sender", "receiver"]


class AttentionConv(MessagePassing):
    """`out[v] = Σ_w a_vw x[w]` over the edges `w → v`. The values of a sparse matrix are ignored.

    Shapes: `x`, `query` and the output are `(nodes, d)`.

    Args:
        query_side: the end of an edge that supplies the query. For `receiver`, `a_vw` is the
            softmax over `w` of `<query[v], x[w]>`. For `sender`, it is the softmax over `v` of
            `<query[w], x[v]>`.
    """

    def __init__(self, query_side: QuerySide) -> None:
        super().__init__(aggr="add")
        check_value("query_side", query_side, QuerySide)
        self.query_side = query_side

    def forward(self, x: Tensor, query: Tensor, edge_index: Adjacency) -> Tensor:
        matrix = to_sparse_matrix(edge_index, size=(len(x), len(x)))
        return self.propagate(
            matrix.to_edge_index(self.fuse), x=(x, x), query=(query, query), matrix=matrix
        )

    def message(
        self,
        x_i: Tensor,
        x_j: Tensor,
        query_i: Tensor,
        query_j: Tensor,
        edge_index_i: Tensor,
        edge_index_j: Tensor,
    ) -> Tensor:
        if self.query_side == "receiver":
            weight = softmax((query_i * x_j).sum(1), edge_index_i.long())
        else:
            weight = softmax((query_j * x_i).sum(1), edge_index_j.long())
        return weight.unsqueeze(1) * x_j

    def message_and_aggregate(
        self, adj_t: Tensor, x: Any, query: Any, matrix: SparseMatrix
    ) -> Tensor:
        index, node_count = matrix.index, matrix.shape[0]
        if self.query_side == "receiver":
            weight = softmax(index.sddmm(query[0], x[0]), index.row.long(), num_nodes=node_count)
        else:
            weight = softmax(index.sddmm(x[0], query[0]), index.col.long(), num_nodes=node_count)
        return matrix.with_values(weight) @ x[0]
