"""Held-out pairs as indices, and the per-user metrics of lists against them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pygmbr.data.events import Events
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.evaluation.metrics import compute_user_metrics
from pygmbr.ops.interaction_matrix import InteractionMatrix

UserMetrics = dict[str, Tensor]
"""By metric name, one value per user: NaN for a user without a label in the scored subset."""


@dataclass(frozen=True, eq=False)
class Labels:
    """`pairs` has one row per id of `users`, and one column per id of `items`."""

    users: Vocabulary
    items: Vocabulary
    pairs: InteractionMatrix

    @classmethod
    def from_events(cls, held_out: Events, items: Vocabulary) -> Labels:
        """Index the labels by `items`, extended by the held-out items that it lacks."""
        items, item_indices = items.extend_ids(held_out.items)
        user, item = torch.from_numpy(held_out.user), torch.from_numpy(item_indices[held_out.item])
        pairs = InteractionMatrix.from_indices(user, item, len(held_out.users), len(items))
        return cls(held_out.users, items, pairs)

    def match_lists(self, items: Tensor) -> Tensor:
        """Return each list entry's index in `pairs`, or -1 if it is a miss or padding."""
        rows = torch.arange(len(items)).unsqueeze(1)
        return self.pairs.find(rows, items).masked_fill_(items < 0, -1)

    def compute_metrics(
        self, matches: Tensor, cutoffs: tuple[int, ...], mask: Tensor | None = None
    ) -> UserMetrics:
        """Score the result of `match_lists` against the pairs in `mask`, by default all."""
        hits, relevant_count = matches[:, : max(cutoffs)] >= 0, self.pairs.user_degree
        if mask is not None:
            hits &= mask[matches[:, : max(cutoffs)]]
            relevant_count = torch.bincount(self.pairs.user[mask], minlength=len(self.users))
        # Most rows have no hit, and their metrics are zero.
        rows = hits.any(1).nonzero().squeeze(1)
        zeros = torch.zeros(len(hits), dtype=torch.double).masked_fill_(
            relevant_count == 0, torch.nan
        )
        return {
            name: zeros.index_copy(0, rows, values)
            for k in cutoffs
            for name, values in compute_user_metrics(hits[rows], relevant_count[rows], k).items()
        }


def compute_means(per_user: UserMetrics, prefix: str = "") -> dict[str, float]:
    """Average over the users with a value, and add their count. The mean over no users is 0."""
    user_count = int(next(iter(per_user.values())).isfinite().sum())
    means = {
        prefix + name: float(values.nansum()) / max(user_count, 1)
        for name, values in per_user.items()
    }
    return {f"{prefix}users": user_count, **means}


def select_headline_metrics(per_user: UserMetrics) -> UserMetrics:
    return {name: values for name, values in per_user.items() if name.startswith(("hr", "ndcg"))}


def select_users(per_user: UserMetrics, mask: Tensor) -> UserMetrics:
    return {name: values[mask] for name, values in per_user.items()}
