"""Scores for a history from an embedding model's saved encoding, without training."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.histories import UserHistories
from pygmbr.models.base import Encoding, Model
from pygmbr.ops.dense import compute_inner_products

_POPULARITY_WEIGHT = 0.3
_USER_WEIGHT = 0.5
_RIDGE = 0.01
_EPSILON = 1e-12


def supports_fold_in(encoding: Encoding, item_count: int) -> bool:
    """Whether `encoding["item"]` has one embedding per item."""
    return "item" in encoding and encoding["item"].shape[:-1] == (item_count,)


@dataclass(frozen=True, eq=False)
class FoldIn:
    """`s(h, i) = cos(Σ_n w_n z_n, z_i) + 0.3 p_i + 0.5 t(u, i)`, over the events `n` of `h`.

    - `z` is the item embedding, centered, whitened and scaled to unit length. Without whitening, a
      few directions of popularity dominate every cosine. An untrained item has an axis of its own.
    - `w_n` is `1 / n` for the `n`-th latest event, or 1 without times.
    - `p` is `log(1 + fallback score)`, scaled to a maximum of 1.
    - `t` is the model's score for a trained user, scaled to a mean of 0 and a maximum of 1.
    """

    model: Model
    encoding: Encoding
    directions: Tensor
    item_bias: Tensor

    @classmethod
    def from_encoding(cls, model: Model, encoding: Encoding, popularity: Tensor) -> FoldIn:
        centered = encoding["item"] - encoding["item"].mean(0)
        variances, axes = torch.linalg.eigh(centered.T @ centered)
        scales = (variances + _RIDGE * variances.mean()).clamp_(min=_EPSILON).rsqrt_()
        directions = F.normalize(centered @ (axes * scales))
        item_bias = _POPULARITY_WEIGHT * F.normalize(popularity.log1p(), math.inf, 0)
        return cls(model, encoding, directions, item_bias)

    def score_histories(self, histories: UserHistories) -> Tensor:
        """Return dense scores, with more columns if a history has an untrained item."""
        item_count = len(self.directions)
        weights = torch.ones_like(histories.item, dtype=self.directions.dtype)
        if histories.time is not None:
            weights /= histories.compute_recency_ranks()
        row, item, weights = histories.reduce_by_item(weights, "sum")
        is_trained = item < item_count
        offsets = torch.searchsorted(row, torch.arange(len(histories), device=row.device))
        query = F.embedding_bag(
            item.clamp(max=item_count - 1),
            self.directions,
            offsets,
            mode="sum",
            per_sample_weights=weights * is_trained,
        )
        row, item, weights = row[~is_trained], item[~is_trained], weights[~is_trained]
        norms = (
            query.square().sum(1).index_add_(0, row, weights.square()).sqrt_().clamp_(min=_EPSILON)
        )
        scores = compute_inner_products(query / norms.unsqueeze(1), self.directions)
        scores += self.item_bias
        if len(known_rows := (histories.user >= 0).nonzero().squeeze(1)):
            user_scores = self._score_users(histories.user[known_rows])
            scores.index_add_(0, known_rows, user_scores, alpha=_USER_WEIGHT)
        if len(item):
            scores = F.pad(scores, (0, int(item.max()) + 1 - item_count), value=-math.inf)
            scores[row, item] = weights / norms[row]
        return scores

    def _score_users(self, users: Tensor) -> Tensor:
        scores = self.model.score(self.encoding, users)
        scores -= scores.mean(1, keepdim=True)
        return scores.div_(scores.amax(1, keepdim=True).clamp_(min=_EPSILON))
