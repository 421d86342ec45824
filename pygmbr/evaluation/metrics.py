"""Ranking metrics from a matrix of hits."""

import torch
from torch import Tensor

CUTOFFS = (10, 20, 50)


def compute_user_metrics(hits: Tensor, relevant_count: Tensor, k: int) -> dict[str, Tensor]:
    """Return HR, NDCG, recall and MRR at `k` for each user.

    Args:
        hits: `(users, list length)`, true where the listed item is a held-out one.
        relevant_count: each user's number of held-out items, at least 1.
    """
    gains = hits[:, :k].double()
    ranks = torch.arange(1, k + 1, dtype=torch.double)
    discount = 1 / torch.log2(ranks + 1)
    ideal_dcg = discount.cumsum(0)[relevant_count.clamp(max=k) - 1]
    list_length = gains.shape[1]
    return {
        f"hr@{k}": gains.amax(1),
        f"ndcg@{k}": gains @ discount[:list_length] / ideal_dcg,
        f"recall@{k}": gains.sum(1) / relevant_count,
        f"mrr@{k}": (gains / ranks[:list_length]).amax(1),
    }


def count_listings(items: Tensor, num_items: int, k: int) -> Tensor:
    """Return how many top-`k` lists hold each item index below `num_items`."""
    return torch.bincount(items[:, :k].flatten() + 1, minlength=num_items + 1)[1 : num_items + 1]


def compute_coverage(listing_counts: Tensor) -> float:
    """Return the share of the catalog that occurs in any list."""
    return int(listing_counts.count_nonzero()) / len(listing_counts)


def compute_gini(listing_counts: Tensor) -> float:
    """Return the Gini coefficient: 0 if all items are listed equally often, near 1 if few are."""
    item_count = len(listing_counts)
    counts = listing_counts[listing_counts > 0].sort().values
    ranks = torch.arange(item_count - len(counts), item_count) + 1
    return int(((2 * ranks - item_count - 1) * counts).sum()) / max(
        item_count * int(counts.sum()), 1
    )
