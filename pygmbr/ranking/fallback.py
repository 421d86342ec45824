"""The item scores for unknown users, and the selection of their weights on validation."""

from copy import copy
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pygmbr.data.events import Events
from pygmbr.models.base import Encoding, Model
from pygmbr.models.popularity import Popularity
from pygmbr.models.protocols import ItemPriorProvider, has_ability
from pygmbr.models.trending import (
    ActivityWeights,
    compute_activity,
    compute_activity_terms,
    get_activity_weights,
)

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph

_HALF_LIVES_DAYS = None, 64.0, 16.0, 4.0, 1.0, 0.25
_AUXILIARY_WEIGHTS = 0.01, 1.0, 4.0


def compute_fallback(model: Model, encoding: Encoding, graph: BehaviorGraph) -> Tensor:
    """Return the scores of `trending`, unless the model is a baseline with its own item order."""
    if isinstance(model, Popularity) and has_ability(model, ItemPriorProvider):
        return model.get_item_prior(encoding)
    return compute_activity(graph, get_activity_weights(graph))


def select_fallback(graph: BehaviorGraph, held_out: Events) -> BehaviorGraph:
    """Return `graph` with the activity weights that rank the `held_out` items best.

    The criterion is DCG without a cutoff, which varies less between samples than a top-10 metric.
    """
    item = torch.from_numpy(graph.events.items.map_indices(held_out.items)[held_out.item])
    item = item[item >= 0].to(graph.device)
    if not len(item):
        return graph
    gains = {}
    for half_life in _HALF_LIVES_DAYS[: 1 if graph.events.time is None else None]:
        target, auxiliary = compute_activity_terms(graph, half_life)
        for weight in _AUXILIARY_WEIGHTS:
            gains[ActivityWeights(half_life, weight)] = _compute_dcg(
                target + weight * auxiliary, item
            )
    return attach_activity_weights(graph, max(gains, key=gains.__getitem__))


def attach_activity_weights(graph: BehaviorGraph, weights: ActivityWeights) -> BehaviorGraph:
    """Return a shallow copy of `graph` whose rankers and `trending` models use `weights`."""
    graph = copy(graph)
    graph.activity_weights = weights
    return graph


def _compute_dcg(scores: Tensor, relevant_items: Tensor) -> float:
    # Tied items all take the last of their ranks.
    rank = len(scores) - torch.searchsorted(scores.sort().values, scores[relevant_items])
    return float((1 / torch.log2(rank.double() + 1)).sum())
