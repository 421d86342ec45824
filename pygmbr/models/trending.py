"""Time-decayed activity of all behaviors: a baseline, and the ranker's fallback."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from pygmbr.data.behaviors import is_negative_feedback
from pygmbr.data.task import Task
from pygmbr.errors import PygmbrError
from pygmbr.models.popularity import Popularity
from pygmbr.options import NonNegativeFloat

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph

_MICROSECONDS_PER_DAY = 86_400_000_000
# Decay never reaches zero, so that items without recent activity keep the order of their totals.
_MIN_DECAY = 1e-6


@dataclass(frozen=True)
class ActivityWeights:
    """The options of `Trending`. The defaults apply when there is no validation set."""

    half_life_days: float | None = 16.0
    auxiliary_weight: float = 1.0


class Trending(Popularity):
    """`s(u, i) = Σ w_b 2^(-age / half_life_days)` over the distinct (user, behavior) pairs of `i`.

    The age of a pair is that of its latest event, at the end of the log. `w_b` is 1 for a target,
    0 for negative feedback, and otherwise `auxiliary_weight * min(1, target edges / edges of b)`.
    `auto` options take the values that validation selected for the fallback.

    Args:
        half_life_days: null for no decay. A log without times has none.
    """

    name = "trending"

    half_life_days: NonNegativeFloat | Literal["auto"] | None = "auto"
    auxiliary_weight: NonNegativeFloat | Literal["auto"] = "auto"

    def list_variants(self, graph: BehaviorGraph) -> list[dict[str, Any]]:
        selected = asdict(get_activity_weights(graph))
        return [{name: v for name, v in selected.items() if getattr(self, name) == "auto"}]

    def build(self, graph: BehaviorGraph) -> None:
        if self.half_life_days == 0:
            raise PygmbrError("model.half_life_days must be above 0, or null for no decay.")
        options = self.get_options() | self.list_variants(graph)[0]
        weights = ActivityWeights(options["half_life_days"], options["auxiliary_weight"])
        self.counts = compute_activity(graph, weights)


def index_negative_behaviors(task: Task, behaviors: tuple[str, ...]) -> tuple[int, ...]:
    """Return the indices of the behaviors that are no evidence of interest in an item."""
    return tuple(
        index
        for index, name in enumerate(behaviors)
        if is_negative_feedback(name) and name not in task.target
    )


def get_activity_weights(graph: BehaviorGraph) -> ActivityWeights:
    """Return the weights that `select_fallback` attached to `graph`, or else the defaults."""
    return getattr(graph, "activity_weights", ActivityWeights())


def compute_activity(graph: BehaviorGraph, weights: ActivityWeights) -> Tensor:
    """Return the item scores of `Trending`."""
    target, auxiliary = compute_activity_terms(graph, weights.half_life_days)
    return (target + weights.auxiliary_weight * auxiliary).float()


def compute_activity_terms(
    graph: BehaviorGraph, half_life_days: float | None
) -> tuple[Tensor, Tensor]:
    """Return the sums over the targets and, at `auxiliary_weight` 1, over the other behaviors."""
    stores = {name: edges for name in graph.behaviors if (edges := graph.get_edges(name)).num_edges}
    target_edge_count = sum(graph.get_edges(name).num_edges for name in graph.task.target)
    end_times = [edges.edge_time.max() for edges in stores.values() if "edge_time" in edges]
    target, auxiliary = torch.zeros(2, graph.num_items, dtype=torch.float64, device=graph.device)
    for name, edges in stores.items():
        decay = None
        if half_life_days and end_times:
            age_days = (max(end_times) - edges.edge_time).double() / _MICROSECONDS_PER_DAY
            decay = torch.exp2(-age_days / half_life_days).clamp_(min=_MIN_DECAY)
        totals = torch.bincount(edges.edge_index[1], decay, graph.num_items)
        if name in graph.task.target:
            target += totals
        elif not is_negative_feedback(name):
            auxiliary += min(1, target_edge_count / edges.num_edges) * totals.double()
    return target, auxiliary
