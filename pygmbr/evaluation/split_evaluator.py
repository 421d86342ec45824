"""The complete evaluation on one part of a split: frozen, discovery, replay and breakdowns."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pygmbr.data.events import Events, Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.histories import UserHistories
from pygmbr.data.split import Split
from pygmbr.errors import PygmbrError
from pygmbr.evaluation.breakdowns import group_by_history_length, group_by_popularity
from pygmbr.evaluation.evaluator import Evaluation, Evaluator
from pygmbr.evaluation.labels import (
    UserMetrics,
    compute_means,
    select_headline_metrics,
    select_users,
)
from pygmbr.evaluation.metrics import CUTOFFS
from pygmbr.evaluation.replay import (
    LeadTimes,
    create_replay_steps,
    iter_replay_lists,
    pad_lists,
    resolve_lead_times,
)
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.ranking.ranker import Ranker

# The cut-off of the discovery metrics and the breakdowns.
_K = 10


class SplitEvaluator:
    """Scores any number of rankers on one part of `split`, and prepares their queries once.

    Args:
        graph: `split.graph(upto)`, which the rankers were trained on.
        part: the labels' part, later than `upto`.
        lead_times: those of replay. Default: `DEFAULT_LEAD_TIMES` under `split=time`.
    """

    def __init__(
        self,
        split: Split,
        graph: BehaviorGraph,
        upto: Part,
        part: Part = Part.TEST,
        lead_times: LeadTimes = None,
    ) -> None:
        if part <= upto:
            raise PygmbrError(
                f"The model was trained on the {part.name.lower()} events, so they cannot score it."
            )
        durations = resolve_lead_times(lead_times, split.task.rule)
        held_out = split.get_held_out(part)
        # Every untrained item is appended, so no tie depends on being a label.
        items, item_indices = graph.events.list_catalog_items().extend_ids(split.events.items)
        self.frozen = Evaluator(held_out, graph, items)
        self.labels = self.frozen.labels

        events = _select_user_events(split.events, held_out).select_behaviors(graph.behaviors)
        events = replace(events, items=items, item=item_indices[events.item].astype(np.int32))
        assert events.part is not None
        stored, later = (
            UserHistories.from_events(events.take(mask), self.frozen.user_indices)
            for mask in (events.part <= upto, (events.part > upto) & bool(durations))
        )
        self.touched = InteractionMatrix.from_indices(
            stored.row, stored.item, len(stored), len(items)
        )
        # A ranker stores no event of an item below the minimum count.
        stored = stored.filter_events(stored.item < graph.num_items)
        self.replay_steps = create_replay_steps(stored, later, held_out, durations)

        pairs = self.labels.pairs
        self.is_untouched = ~self.touched.contains(pairs.user, pairs.item)
        self.user_groups = group_by_history_length(self.touched.user_degree)
        event_counts = torch.from_numpy(np.bincount(graph.events.item))
        self.label_groups = group_by_popularity(pairs.item, event_counts)

    def evaluate_ranker(self, ranker: Ranker) -> Evaluation:
        """`ranker` must know only the graph, as one from `Ranker.from_graph` does."""
        frozen = self.frozen(ranker)
        items = pad_lists(frozen.items, max(CUTOFFS))
        replayed = iter_replay_lists(ranker, self.replay_steps, items)
        return self._add_group_metrics(frozen, self._rank_untouched(ranker, items), replayed)

    def evaluate_top_k(self, items: Tensor) -> Evaluation:
        """Score fixed lists. Discovery skips their touched items, and replay leaves them as is."""
        replayed = [items] * len(self.replay_steps)
        frozen = self.frozen.evaluate_top_k(items)
        return self._add_group_metrics(frozen, self._remove_touched(items), replayed)

    def _remove_touched(self, items: Tensor) -> Tensor:
        rows = torch.arange(len(items)).unsqueeze(1)
        is_touched = (items >= 0) & self.touched.contains(rows, items)
        order = is_touched.argsort(dim=1, stable=True)[:, :_K]
        return items.masked_fill(is_touched, -1).gather(1, order)

    def _rank_untouched(self, ranker: Ranker, frozen_items: Tensor) -> Tensor:
        """Return the lists without touched items, complete for each user with a discovery label.

        A user is ranked again only if their frozen list has too few untouched items.
        """
        users, touched = self.frozen.user_indices, self.touched
        untouched = self._remove_touched(frozen_items)
        rows = self.labels.pairs.user[self.is_untouched].unique_consecutive()
        if not len(rows := rows[untouched[rows, -1] < 0]):
            return untouched
        is_trained = touched.item < ranker.item_count
        # Unlike `excluded_behaviors`, this does not sort the whole log for each ranker.
        excluded = InteractionMatrix.from_indices(
            users[touched.user[is_trained]],
            touched.item[is_trained],
            ranker.excluded.num_users,
            ranker.item_count,
        )
        items, _ = replace(ranker, excluded=excluded.to(ranker.device)).rank_items(users[rows], _K)
        return untouched.index_copy_(0, rows, pad_lists(items, _K))

    def _add_group_metrics(
        self, frozen: Evaluation, untouched_items: Tensor, replayed_items: Iterable[Tensor]
    ) -> Evaluation:
        labels = self.labels
        groups = {"discovery/": self._score_subset(untouched_items, self.is_untouched)}
        for step, items in zip(self.replay_steps, replayed_items, strict=True):
            groups[f"replay/{step.name}/"] = labels.compute_metrics(
                labels.match_lists(items), CUTOFFS
            )
        user_metrics = frozen.user_metrics | {
            prefix + name: values for prefix in groups for name, values in groups[prefix].items()
        }

        headline = {name: frozen.user_metrics[name] for name in (f"hr@{_K}", f"ndcg@{_K}")}
        for name, mask in self.user_groups.items():
            groups[f"history_length/{name}/"] = select_users(headline, mask)
        for name, mask in self.label_groups.items():
            groups[f"item_popularity/{name}/"] = self._score_subset(frozen.items, mask)
        metrics = dict(frozen.metrics)
        for prefix, values in groups.items():
            metrics |= compute_means(values, prefix)
        return replace(frozen, metrics=metrics, user_metrics=user_metrics)

    def _score_subset(self, items: Tensor, label_mask: Tensor) -> UserMetrics:
        matches = self.labels.match_lists(items[:, :_K])
        return select_headline_metrics(self.labels.compute_metrics(matches, (_K,), label_mask))


def _select_user_events(events: Events, held_out: Events) -> Events:
    """Return the events of the users of `held_out`, on its user indices."""
    user = held_out.users.map_indices(events.users).astype(np.int32)[events.user]
    return replace(events, users=held_out.users, user=user).take(user >= 0)
