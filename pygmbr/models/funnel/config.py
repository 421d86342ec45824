"""What the feature pipeline needs to know of the options and the task."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse as sp
import torch

from pygmbr.data.behaviors import is_negative_feedback
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.item_terms import compute_term_vectors
from pygmbr.data.items import ItemAttributes
from pygmbr.ops.arrays import Floats, Indices, Mask
from pygmbr.ops.backend import Backend

GraphName = Literal["cosine", "target_later", "target_all", "transition", "target_target"]


@dataclass(frozen=True)
class BehaviorSchema:
    """One entry per behavior.

    Attributes:
        stage: the auxiliary behaviors are one stage each, and the targets share the last.
        is_negative: whether it is auxiliary, negative feedback.
        rating_range: the minimum, mean and maximum edge weight, or None without ratings.
    """

    stage: Indices
    stage_count: int
    is_excluded: Mask
    is_negative: Mask
    rating_range: Floats | None

    @classmethod
    def from_graph(cls, graph: BehaviorGraph) -> BehaviorSchema:
        auxiliary, names, rating_range = graph.auxiliary, graph.behaviors, None
        stage = [auxiliary.index(name) if name in auxiliary else len(auxiliary) for name in names]
        if graph.events.rating is not None:
            weights = [graph.get_edges(name).edge_weight for name in names]
            weights = [w if len(w) else torch.cat(weights) for w in weights]
            ranges = [[float(x) for x in (w.min(), w.mean(), w.max())] for w in weights]
            rating_range = np.array(ranges, np.float32)
        return cls(
            np.array(stage),
            len(auxiliary) + 1,
            np.array([name in graph.task.exclude for name in names]),
            np.array([name in auxiliary and is_negative_feedback(name) for name in names]),
            rating_range,
        )


@dataclass(frozen=True, kw_only=True)
class FeatureConfig:
    """Funnel's options, with `auto` resolved, and the schema of its graph.

    Attributes:
        attributes: one row per item index.
    """

    schema: BehaviorSchema
    backend: Backend
    max_history_length: int
    neighbor_count: int
    candidate_count: int
    popular_item_count: int | None
    use_times: bool
    visits_only: bool
    propagate: bool
    extended: bool
    attributes: ItemAttributes | None = None

    @cached_property
    def term_vectors(self) -> sp.csr_array | None:
        return None if self.attributes is None else compute_term_vectors(self.attributes)

    @cached_property
    def graph_names(self) -> list[GraphName]:
        """The item graphs, in the order in which they are stacked."""
        has_auxiliary = self.schema.stage_count > 1
        is_used: dict[GraphName, bool] = {
            "target_later": has_auxiliary,
            "target_all": has_auxiliary,
            "transition": self.use_times,
            "target_target": self.extended,
        }
        return ["cosine", *(name for name in is_used if is_used[name] and self.propagate)]

    @cached_property
    def retrieval_graph_names(self) -> list[GraphName]:
        """The item graphs whose neighbor lists supply candidates."""
        return [n for n in self.graph_names if n != "target_all"] if self.extended else ["cosine"]

    @cached_property
    def retrieval_graph_indices(self) -> Indices:
        return np.array([self.graph_names.index(name) for name in self.retrieval_graph_names])
