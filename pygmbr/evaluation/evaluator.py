"""Scoring a ranker's lists against held-out pairs."""

from dataclasses import dataclass

import pyarrow as pa
import torch
from torch import Tensor

from pygmbr.data.events import Events
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.evaluation.labels import (
    Labels,
    UserMetrics,
    compute_means,
    select_headline_metrics,
    select_users,
)
from pygmbr.evaluation.metrics import CUTOFFS, compute_coverage, compute_gini, count_listings
from pygmbr.ranking.ranker import Ranker, list_graph_users


@dataclass(frozen=True)
class Evaluation:
    """The result of scoring one set of lists.

    Attributes:
        metrics: means over users. A prefix such as `known/` marks a group with its own `users`.
        user_metrics: the per-user values of the main metrics, in the order of `users`.
        items, scores: the frozen lists, in the same order. Another system's have no scores.
    """

    metrics: dict[str, float]
    users: Vocabulary
    user_metrics: UserMetrics
    items: Tensor
    scores: Tensor | None = None

    @property
    def per_user(self) -> pa.Table:
        """`user` and one column per metric, which is null for a user whom it does not count."""
        columns = {
            name: pa.array(values.numpy(), from_pandas=True)
            for name, values in self.user_metrics.items()
        }
        return pa.table({"user": self.users.ids.cast(pa.string()), **columns})


class Evaluator:
    """Scores frozen lists against the validation or test pairs, given the training graph.

    Args:
        items: the ids of the lists' item indices, which start with the graph's. Default: those.
    """

    def __init__(
        self, held_out: Events, graph: BehaviorGraph, items: Vocabulary | None = None
    ) -> None:
        self.labels = Labels.from_events(held_out, graph.events.items if items is None else items)
        self.users, self.num_items = held_out.users, graph.num_items
        self.user_indices = torch.from_numpy(list_graph_users(graph).map_indices(self.users))
        self.is_known = (self.user_indices >= 0) & (self.user_indices < graph.num_users)
        row, item = self.labels.pairs.user, self.labels.pairs.item
        self.is_visited = torch.zeros_like(row, dtype=torch.bool)
        for behavior in graph.auxiliary:
            visits = graph.get_interactions([behavior]).to("cpu")
            self.is_visited |= visits.contains(self.user_indices[row], item)
        self.is_visited &= self.is_known[row] & (item < self.num_items)

    def __call__(self, ranker: Ranker, cutoffs: tuple[int, ...] = CUTOFFS) -> Evaluation:
        items, scores = ranker.rank_items(self.user_indices, max(cutoffs))
        return self.evaluate_top_k(items, scores, cutoffs)

    def evaluate_top_k(
        self, items: Tensor, scores: Tensor | None = None, cutoffs: tuple[int, ...] = CUTOFFS
    ) -> Evaluation:
        """Score one list per id of `users`. Item -1 is padding."""
        matches = self.labels.match_lists(items)
        per_user = self.labels.compute_metrics(matches, cutoffs)
        metrics = compute_means(per_user)
        for k in cutoffs:
            counts = count_listings(items, self.num_items, k)
            metrics[f"coverage@{k}"] = compute_coverage(counts)
            metrics[f"gini@{k}"] = compute_gini(counts)
        metrics |= compute_means(select_users(per_user, self.is_known), "known/")
        for prefix, mask in (("visited/", self.is_visited), ("unvisited/", ~self.is_visited)):
            values = self.labels.compute_metrics(matches, cutoffs, mask)
            metrics |= compute_means(select_headline_metrics(values), prefix)
        return Evaluation(metrics, self.users, per_user, items, scores)
