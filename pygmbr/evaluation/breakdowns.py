"""Groups of users by history length, and of items by popularity."""

from itertools import pairwise

import torch
from torch import Tensor

# The smallest number of distinct items in each group.
_HISTORY_LENGTH_BOUNDS = (0, 1, 5, 20, 100)
_POPULARITY_GROUPS = ("head", "middle", "tail")


def group_by_history_length(lengths: Tensor) -> dict[str, Tensor]:
    """Return a mask over `lengths` by group name: `0`, `1-4` and so on."""
    groups = {
        f"{low}-{high - 1}" if high > low + 1 else str(low): (lengths >= low) & (lengths < high)
        for low, high in pairwise(_HISTORY_LENGTH_BOUNDS)
    }
    return groups | {f"{_HISTORY_LENGTH_BOUNDS[-1]}+": lengths >= _HISTORY_LENGTH_BOUNDS[-1]}


def group_by_popularity(items: Tensor, event_counts: Tensor) -> dict[str, Tensor]:
    """Return a mask over `items` by group name. An index past `event_counts` is `new`.

    The other groups each hold about a third of the events. Items with equal counts share a group.
    """
    counts, inverse, item_counts = event_counts.unique(return_inverse=True, return_counts=True)
    total = int(event_counts.sum())
    events_above = total - (counts * item_counts).cumsum(0)
    group_count = len(_POPULARITY_GROUPS)
    item_group = (events_above * group_count // total)[inverse]
    group = torch.cat([item_group, torch.tensor([group_count])])[items.clamp(max=len(item_group))]
    return {name: group == index for index, name in enumerate((*_POPULARITY_GROUPS, "new"))}
