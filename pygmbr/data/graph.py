"""Conversion of events to `HeteroData` with one edge type per behavior."""

from collections.abc import Iterable
from copy import copy

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import EdgeStorage

from pygmbr.data.events import Events
from pygmbr.data.item_features import compute_item_features
from pygmbr.data.task import Task
from pygmbr.errors import PygmbrError
from pygmbr.ops.backend import Backend, check_backend
from pygmbr.ops.interaction_matrix import InteractionMatrix, deduplicate_keys

# Ratings outside (0, _MAX_RATING] are durations or amounts, which are unsuitable as edge weights.
_MAX_RATING = 10


class BehaviorGraph(HeteroData):
    """Node types `user` and `item`, and an edge type `("user", behavior, "item")` per behavior.

    Edges carry `edge_weight` (the strength), `edge_count` (repeats) and, where the events have
    times, `edge_time` (the latest, in microseconds). `build_graph` sorts them by user and then
    item; the methods accept any order. `events` holds the source rows and the ids, and PyG
    transforms do not update it. `task` defines what to predict. A graph from `Split.graph` also has
    `filtered_events`, the rows below the minimum counts.
    """

    events: Events
    task: Task
    backend: Backend

    @property
    def num_users(self) -> int:
        return self["user"].num_nodes

    @property
    def num_items(self) -> int:
        return self["item"].num_nodes

    @property
    def device(self) -> torch.device:
        return self.get_edges(self.behaviors[0]).edge_index.device

    @property
    def behaviors(self) -> tuple[str, ...]:
        """Every behavior, weakest first."""
        return self.events.behaviors

    @property
    def auxiliary(self) -> tuple[str, ...]:
        return tuple(name for name in self.behaviors if name not in self.task.target)

    def with_backend(self, backend: Backend) -> BehaviorGraph:
        """A shallow copy whose interaction matrices multiply with `backend`."""
        check_backend(backend)
        graph = copy(self)
        graph.backend = backend
        return graph

    def with_item_features(self) -> BehaviorGraph:
        """A shallow copy with the item attributes as `["item"].x`: see `compute_item_features`."""
        if (attributes := self.events.item_attributes) is None:
            raise PygmbrError("This model needs item attributes. Set dataset.items.")
        graph = copy(self)
        graph["item"].x = compute_item_features(attributes, self.events.items).to(self.device)
        return graph

    def get_edges(self, behavior: str) -> EdgeStorage:
        return self["user", behavior, "item"]

    def get_interactions(self, behaviors: Iterable[str]) -> InteractionMatrix:
        """Return the distinct pairs that have an edge in any of `behaviors`."""
        indices = [self.get_edges(name).edge_index for name in behaviors]
        parts = [user.long() * self.num_items + item for user, item in indices]
        keys = torch.cat([torch.empty(0, dtype=torch.long, device=self.device), *parts])
        # One behavior from `build_graph` is already sorted, and the check costs less than a sort.
        if not (keys[1:] > keys[:-1]).all():
            keys = deduplicate_keys(keys)
        return InteractionMatrix(keys, self.num_users, self.num_items, backend=self.backend)

    def target_pairs(self) -> InteractionMatrix:
        return self.get_interactions(self.task.target)

    def all_pairs(self) -> InteractionMatrix:
        return self.get_interactions(self.behaviors)

    def stages(self) -> list[InteractionMatrix]:
        """`R_1 .. R_K`: each auxiliary behavior in order, then the union of the targets."""
        return [*(self.get_interactions([name]) for name in self.auxiliary), self.target_pairs()]

    def reduce_edge_attribute(
        self, pairs: InteractionMatrix, attribute: str, reduction: str = "amax"
    ) -> Tensor:
        """Return `attribute` for each of `pairs`, reduced over its edges in all behaviors."""
        stores = [self.get_edges(name) for name in self.behaviors]
        index = torch.cat([pairs.find(*store.edge_index) for store in stores])
        values = torch.cat([store[attribute] for store in stores])
        # Edges outside `pairs` have index -1, and go to an extra first element.
        reduced = values.new_zeros(len(pairs) + 1)
        return reduced.scatter_reduce_(0, index + 1, values, reduction, include_self=False)[1:]


def build_graph(events: Events, task: Task) -> BehaviorGraph:
    """Collapse repeats into edges. Every id of the vocabularies becomes a node."""
    graph = BehaviorGraph()
    graph["user"].num_nodes = len(events.users)
    graph["item"].num_nodes = len(events.items)
    graph.events, graph.task, graph.backend = events, task, "torch"
    ratings = events.rating
    if ratings is not None and not np.all((ratings > 0) & (ratings <= _MAX_RATING)):
        ratings = None

    for code, name in enumerate(events.behaviors):
        rows = np.flatnonzero(events.behavior == code)
        keys = events.user[rows].astype(np.int64) * len(events.items) + events.item[rows]
        order = np.argsort(keys)
        rows, keys = rows[order], keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        del order, keys
        first = rows[starts]

        edges = graph.get_edges(name)
        index = np.stack([events.user[first], events.item[first]], dtype=np.int64)
        edges.edge_index = torch.from_numpy(index)
        edges.edge_count = torch.from_numpy(np.diff(starts, append=len(rows)).astype(np.int32))
        if ratings is None or name in task.strengths:
            edges.edge_weight = torch.full((len(first),), task.strengths.get(name, code + 1.0))
        else:
            edges.edge_weight = torch.from_numpy(np.maximum.reduceat(ratings[rows], starts))
        if events.time is not None:
            edges.edge_time = torch.from_numpy(np.maximum.reduceat(events.time[rows], starts))
    return graph
