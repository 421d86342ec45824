"""BCIPM's behavior-contextualized item preference network."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pygmbr.nn.linear import linear
from pygmbr.ops.convert import Adjacency, to_sparse_matrix
from pygmbr.ops.cpu import mark_static_shapes
from pygmbr.ops.lookup import create_scatter_add
from pygmbr.ops.sparse import SparseMatrix

# Pairs per chunk on the CPU, chosen so that a chunk's activations fit in the cache.
_CHUNK_SIZE = 4096
# Pairs per block in `forward`, which bounds its memory.
_BLOCK_SIZE = 1 << 16


class BIPN(MessagePassing):
    """The preference of user `u` for item `i` under behavior `b` (Yan et al., 2024, eq. 4 to 8).

        h_1 = σ([u | i | e_b] W_1 + c_1)                      the pre-filter
        h_2 = σ([u | i | e_b] W_3 + c_3)                      the post-filter
        p   = h_2 ⊙ tanh([h_1 ⊙ u | i | e_b] W_2 + c_2)

    `forward` sends `p` as a message along each edge from an item to a user, and sums it for
    each user. Each product with a `W` is a sum of a user, an item and a behavior term, so
    `project_items` computes the item terms once for all calls of a step.

    Shapes: users `(rows, d)`, behavior `(rows,)`, items `(columns, d)`.

    Args:
        bias: the paper's form, with the biases `c` and a fixed one-hot `e_b`. The authors' code has
            no biases and trains `e_b`.
        pre_filter, post_filter: if false, the corresponding `h` is 1.
        init_scale: the gain of `W_2`'s Xavier initialization.
        init_identity: the multiple of the identity that is added to `W_2`'s item block, so that `p`
            starts in the direction of `i`.
    """

    def __init__(
        self,
        dim: int,
        behaviors: int,
        bias: bool,
        pre_filter: bool,
        post_filter: bool,
        init_scale: float = 1.0,
        init_identity: float = 0.0,
    ) -> None:
        super().__init__(aggr="add")
        self.dim, self.init_scale, self.init_identity = dim, init_scale, init_identity
        self.has_both_filters = pre_filter and post_filter
        # W_1, W_3 and W_2, in that order, and likewise their biases.
        self.weight = torch.nn.Parameter(torch.empty(3, 2 * dim + behaviors, dim))
        self.bias = torch.nn.Parameter(torch.empty(3, 1, dim), requires_grad=bias)
        self.behavior = torch.nn.Parameter(
            torch.empty(behaviors, behaviors), requires_grad=not bias
        )
        # σ(∞) is exactly 1 and has no gradient, so an absent filter needs no code of its own.
        gate_offset = [0 if present else math.inf for present in (pre_filter, post_filter, True)]
        self.register_buffer(
            "gate_offset", torch.tensor(gate_offset).view(3, 1, 1).float(), persistent=False
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for matrix, gain in zip(self.weight.detach(), (1, 1, self.init_scale), strict=True):
            torch.nn.init.xavier_normal_(matrix, gain)
        self.weight.detach()[2, self.dim : 2 * self.dim].diagonal().add_(self.init_identity)
        torch.nn.init.zeros_(self.bias)
        torch.nn.init.eye_(self.behavior)

    def project_items(self, items: Tensor) -> list[Tensor]:
        """Return the item terms of `W_1`, `W_3` and `W_2`."""
        return [linear(items, weight) for weight in self.weight[:, self.dim : 2 * self.dim]]

    def forward(
        self, users: Tensor, behavior: Tensor, items: Tensor, edge_index: Adjacency
    ) -> Tensor:
        matrix = to_sparse_matrix(edge_index, size=(len(items), len(users)))
        size, x, behaviors = matrix.shape[::-1], (items, users), (None, behavior.unsqueeze(1))
        return self.propagate(
            matrix.to_edge_index(self.fuse), size=size, x=x, behavior=behaviors, matrix=matrix
        )

    def message(self, x_i: Tensor, x_j: Tensor, behavior_i: Tensor) -> Tensor:
        (w_1, w_3, w_2), (c_1, c_3, c_2) = self.weight, self.bias + self.gate_offset
        e_b = self.behavior[behavior_i.squeeze(1)]
        h_1 = torch.sigmoid(torch.cat([x_i, x_j, e_b], 1) @ w_1 + c_1)
        h_2 = torch.sigmoid(torch.cat([x_i, x_j, e_b], 1) @ w_3 + c_3)
        return h_2 * torch.tanh(torch.cat([h_1 * x_i, x_j, e_b], 1) @ w_2 + c_2)

    def message_and_aggregate(
        self, adj_t: Tensor, x: Any, behavior: Any, matrix: SparseMatrix
    ) -> Tensor:
        items, users = x
        operands = self._get_operands(users, behavior[1].squeeze(1), self.project_items(items))
        total, index = torch.zeros_like(users), matrix.index
        for row, col in zip(
            index.row.split(_BLOCK_SIZE), index.col.split(_BLOCK_SIZE), strict=True
        ):
            total.index_add_(0, row.long(), _Preferences.apply(row.long(), col.long(), *operands))
        return total

    def compute_preferences(
        self, users: Tensor, behavior: Tensor, item_terms: list[Tensor], row: Tensor, col: Tensor
    ) -> Tensor:
        """Return `p` for user `row[n]` and item `col[n]`."""
        return _Preferences.apply(row, col, *self._get_operands(users, behavior, item_terms))

    def compute_cross_entropy(
        self, users: Tensor, behavior: Tensor, items: Tensor, item_terms: list[Tensor], col: Tensor
    ) -> Tensor:
        """Return the summed binary cross-entropy of the logits `<p, i>` (equation 9).

        Row `n` of `col` holds a positive item of user `n`, then negatives.
        """
        with mark_static_shapes():
            return _CrossEntropy.apply(col, items, *self._get_operands(users, behavior, item_terms))

    def _get_operands(
        self, users: Tensor, behavior: Tensor, item_terms: list[Tensor]
    ) -> tuple[Tensor, ...]:
        """Return `W_2`'s user block, the three item terms, the users and the three user terms."""
        w_1, w_3, w_2 = self.weight[:, : self.dim]
        behavior_terms = self.behavior @ self.weight[:, 2 * self.dim :] + self.bias
        # A product with one-hot rows, whose gradient is cheaper than that of a lookup.
        one_hot = F.one_hot(behavior, len(self.behavior)).to(users.dtype)
        pre, post, core = behavior_terms
        user_terms = (
            linear(users, w_1).addmm_(one_hot, pre),
            linear(users, w_3).addmm_(one_hot, post),
            one_hot @ core,
        )
        if not self.has_both_filters:
            user_terms = tuple(
                part + gate_offset
                for part, gate_offset in zip(user_terms, self.gate_offset, strict=True)
            )
        return w_2, *item_terms, users, *user_terms


class _Chunk(NamedTuple):
    """The activations of `(n, m)` pairs, `m` items for each of `n` users, and their gradient."""

    user: Tensor
    h_1: Tensor
    h_2: Tensor
    filtered: Tensor
    core: Tensor

    @classmethod
    def from_operands(
        cls,
        col: Tensor,
        w_2: Tensor,
        item_terms: Sequence[Tensor],
        user: Tensor,
        *user_terms: Tensor,
    ) -> _Chunk:
        h_1, h_2, core = (
            torch.embedding(item_term, col).add_(user_term.unsqueeze(1))
            for user_term, item_term in zip(user_terms, item_terms, strict=True)
        )
        user = user.unsqueeze(1)
        filtered = (h_1.sigmoid_() * user).flatten(0, 1)
        # tanh(x) = 2 σ(2x) - 1, and the sigmoid is the faster kernel.
        core.flatten(0, 1).addmm_(filtered, w_2, beta=2, alpha=2).sigmoid_().mul_(2).sub_(1)
        return cls(user, h_1, h_2.sigmoid_(), filtered, core)

    def backward(self, grad_p: Tensor, w_2: Tensor, grad_w: Tensor, grad_terms: Tensor) -> Tensor:
        """Add to `grad_w`, fill the `(3, n, m, d)` `grad_terms`, and return that of `user`."""
        grad_pre, grad_post, grad_core = grad_terms
        sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
        scratch = grad_p * self.core
        sigmoid_backward(scratch, self.h_2, grad_input=grad_post)
        torch.mul(grad_p, self.h_2, out=scratch)
        torch.ops.aten.tanh_backward.grad_input(scratch, self.core, grad_input=grad_core)
        grad_w.addmm_(self.filtered.T, grad_core.flatten(0, 1))
        grad_filtered = grad_core @ w_2.T
        torch.mul(grad_filtered, self.user, out=scratch)
        sigmoid_backward(scratch, self.h_1, grad_input=grad_pre)
        return grad_filtered.mul_(self.h_1)


class _Preferences(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, row: Tensor, col: Tensor, w_2: Tensor, *operands: Tensor) -> Tensor:
        item_terms, user_terms = operands[:3], operands[3:]
        p = w_2.new_empty(len(row), len(w_2))
        ctx.save_for_backward(row, col, w_2)
        ctx.items, ctx.users, ctx.chunks = len(item_terms[0]), len(user_terms[0]), []
        for rows in _split_rows(row, 1):
            gathered = (part.index_select(0, row[rows]) for part in user_terms)
            with mark_static_shapes(rows.stop <= len(row)):
                chunk = _Chunk.from_operands(col[rows, None], w_2, item_terms, *gathered)
            torch.mul(chunk.h_2, chunk.core, out=p[rows, None])
            ctx.chunks.append(chunk)
        return p

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        row, col, w_2 = ctx.saved_tensors
        grad_w, pair_grads = torch.zeros_like(w_2), grad.new_empty(4, *grad.shape)
        for rows, chunk in zip(_split_rows(row, 1), ctx.chunks, strict=True):
            with mark_static_shapes(rows.stop <= len(row)):
                grad_terms = pair_grads[1:, rows, None]
                pair_grads[0, rows, None] = chunk.backward(
                    grad[rows, None], w_2, grad_w, grad_terms
                )
        sum_by_item, sum_by_user = (
            create_scatter_add(col, ctx.items),
            create_scatter_add(row, ctx.users),
        )
        return None, None, grad_w, *map(sum_by_item, pair_grads[1:]), *map(sum_by_user, pair_grads)


class _CrossEntropy(torch.autograd.Function):
    """Computes each chunk's gradient in the forward pass, while its activations are cached."""

    @staticmethod
    def forward(ctx: Any, col: Tensor, items: Tensor, w_2: Tensor, *operands: Tensor) -> Tensor:
        item_terms, user_terms = operands[:3], operands[3:]
        grad_w, pair_grads = torch.zeros_like(w_2), items.new_empty(4, *col.shape, len(w_2))
        grad_user_terms, negative_margin = (
            [torch.empty_like(part) for part in user_terms],
            items.new_empty(col.shape),
        )
        signs = items.new_ones(col.shape[1])
        signs[:1].neg_()
        for rows in _split_rows(col, col.shape[1]):
            chunk = _Chunk.from_operands(
                col[rows], w_2, item_terms, *(part[rows] for part in user_terms)
            )
            p, item = chunk.h_2 * chunk.core, torch.embedding(items, col[rows])
            torch.mul((p * item).sum(2), signs, out=negative_margin[rows])
            grad_logit = negative_margin[rows].sigmoid().mul_(signs).unsqueeze(2)
            torch.mul(p, grad_logit, out=pair_grads[0, rows])
            grad_user = chunk.backward(item.mul_(grad_logit), w_2, grad_w, pair_grads[1:, rows])
            for total, part in zip(
                grad_user_terms, (grad_user, *pair_grads[1:, rows]), strict=True
            ):
                torch.sum(part, 1, out=total[rows])
        sum_by_item = create_scatter_add(col.flatten(), len(items))
        grad_items, *grad_terms = map(sum_by_item, pair_grads.flatten(1, 2))
        ctx.gradients = grad_items, grad_w, *grad_terms, *grad_user_terms
        return F.softplus(negative_margin).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        # The gradients are scaled in place, so they are removed to make a second backward fail.
        return None, *(part.mul_(grad) for part in vars(ctx).pop("gradients"))


def _split_rows(rows: Tensor, pairs_per_row: int) -> list[slice]:
    size = max(1, (_CHUNK_SIZE if rows.is_cpu else 1 << 20) // pairs_per_row)
    return [slice(start, start + size) for start in range(0, len(rows), size)]
