"""Loss terms that several models share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.nn.tables import gather
from pygmbr.ops.sparse import CSRIndex

# Up to this many scores, gathering the embeddings is faster than setting up an SDDMM.
_MAX_GATHERED_SCORES = 8192


def bpr(positive: Tensor, negative: Tensor) -> Tensor:
    """`-ln σ(positive - negative)`, not reduced."""
    return F.softplus(negative - positive)


def triple_scores(user: Tensor, positive: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
    """Inner products of `(B, d)` users with `(B, d)` and `(B, n, d)` items: `(B, 1)`, `(B, n)`."""
    return (user * positive).sum(-1, keepdim=True), (user.unsqueeze(1) * negatives).sum(-1)


def compute_info_nce(
    x: Tensor, y: Tensor, temperature: float, positive_mask: Tensor | None = None
) -> Tensor:
    """The mean over rows `v` of `-ln(exp(<x_v, y_v> / τ) / Σ_w exp(<x_v, y_w> / τ))`.

    Rows are not normalized. The logits take `(rows, rows)` memory.

    Args:
        positive_mask: `(rows, rows)`, with a true entry in every row. The numerator of row `v`
            then sums over the `w` that it selects.
    """
    x = x / temperature
    logits = x @ y.T
    if positive_mask is None:
        positive_logits = (x * y).sum(1)
    else:
        positive_logits = logits.masked_fill(~positive_mask, -float("inf")).logsumexp(1)
    return (logits.logsumexp(1) - positive_logits).sum() / max(len(x), 1)


def compute_l2_penalty(*embeddings: Tensor) -> Tensor:
    """Half the summed squared norm of `embeddings`, divided by the batch size."""
    return torch.stack([x.square().sum() for x in embeddings]).sum() / (2 * len(embeddings[0]))


def compute_squared_norms(x: Tensor) -> Tensor:
    return (x * x).sum(1)


def compute_embedding_penalty(embedding: Tensor, num_users: int) -> Tensor:
    """`(‖P‖ + ‖Q‖) / num_items`, with the norms of `compute_user_item_norms`, not squared."""
    return compute_user_item_norms(embedding, num_users).sum() / (len(embedding) - num_users)


def compute_user_item_norms(embedding: Tensor, num_users: int) -> Tensor:
    """`(‖P‖, ‖Q‖)`: the Frobenius norms of the first `num_users` rows, and of the rest."""
    return _BlockNorms.apply(embedding, [num_users, len(embedding) - num_users])


def compute_mean_or_zero(losses: Tensor) -> Tensor:
    """The mean of `losses`, or 0 if it is empty."""
    return losses.sum() / max(losses.numel(), 1)


def compute_sampled_scores(
    nodes: Tensor, user: Tensor, positive: Tensor, negatives: Tensor
) -> tuple[Tensor, Tensor]:
    """`triple_scores` of the indexed rows of `nodes`. `user` must be sorted.

    A large batch uses SDDMM, which avoids a `(triples, d)` intermediate.
    """
    if negatives.numel() <= _MAX_GATHERED_SCORES:
        return triple_scores(*gather(nodes, user, positive, negatives))
    items = torch.cat([positive.unsqueeze(1), negatives], 1)
    row = user.repeat_interleave(items.shape[1])
    index = CSRIndex.from_sorted_coo(row, items.flatten(), (len(nodes), len(nodes)))
    scores = index.sddmm(nodes, nodes).view_as(items)
    return scores[:, :1], scores[:, 1:]


class _BlockNorms(torch.autograd.Function):
    """The gradient takes one pass over the embedding, where autograd takes four."""

    @staticmethod
    def forward(ctx: Any, embedding: Tensor, sizes: list[int]) -> Tensor:
        norms = torch.stack([block.norm() for block in embedding.split(sizes)])
        ctx.save_for_backward(embedding, norms)
        ctx.sizes = sizes
        return norms

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        embedding, norms = ctx.saved_tensors
        grad_embedding, scales = (
            torch.empty_like(embedding),
            (grad / norms).masked_fill_(norms == 0, 0),
        )
        for block, scale, out in zip(
            embedding.split(ctx.sizes), scales, grad_embedding.split(ctx.sizes), strict=True
        ):
            torch.mul(block, scale, out=out)
        return grad_embedding, None
