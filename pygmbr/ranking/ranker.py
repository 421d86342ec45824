"""Top-k item indices for users, histories and items, from a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pygmbr.data.events import Events
from pygmbr.data.histories import UserHistories
from pygmbr.data.task import Task
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Encoding, Model
from pygmbr.models.protocols import (
    CandidateScorer,
    HistoryScorer,
    ItemPriorProvider,
    Relation,
    SimilarItemScorer,
    SparseScores,
    has_ability,
)
from pygmbr.models.trending import index_negative_behaviors
from pygmbr.ops.arrays import Indices, Mask
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.options import check_value
from pygmbr.ranking.cooccurrence import Cooccurrence, assign_baskets
from pygmbr.ranking.exclusions import Exclusions
from pygmbr.ranking.fallback import compute_fallback
from pygmbr.ranking.fold_in import FoldIn, supports_fold_in
from pygmbr.ranking.group_cap import GroupCap
from pygmbr.ranking.pruning import Factors
from pygmbr.ranking.queries import Route, rank_queries
from pygmbr.ranking.selection import ItemPrior, TopK

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph

BehaviorIndices = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Ranker:
    """Applies exclusions, filters and the fallback to a model's scores.

    Each `rank_` method returns `(items, scores)` on the CPU, with one row per query. Ties go to the
    lower item index, and a short list ends in item -1 with score minus infinity. Their options:

    - `denied`: a boolean mask of the items that no list may contain. It covers at least the
      trained items, and an item past its end is denied.
    - `excluded_behaviors`: indices of behaviors whose items are excluded as well.
    - `cap`: the maximum number of items per group.

    Attributes:
        known_user_count: the model scores the user indices below this. All others, and the
            unknown user -1, are ranked by `popularity`.
        excluded: one row per user index, and a last, empty row for the unknown user.
        popularity: the scores of the fallback.
        events: the users' stored events, on the ranker's user and item indices. Similar items,
            `excluded_behaviors` and `get_histories` read them, so a saved model stores them whether
            or not it is inductive. None for an embedding model of format 1.
        default_excluded_behaviors: the indices of `Task.exclude`, for the events of a history.
        target_behaviors: the indices of `Task.target`.
        negative_behaviors: the indices of negative feedback. `index_behaviors` returns all three.
    """

    model: Model
    encoding: Encoding
    known_user_count: int
    excluded: InteractionMatrix
    popularity: Tensor
    events: Events | None = None
    default_excluded_behaviors: BehaviorIndices = ()
    target_behaviors: BehaviorIndices = ()
    negative_behaviors: BehaviorIndices = ()

    @classmethod
    def from_graph(cls, model: Model, graph: BehaviorGraph) -> Ranker:
        """Encode a model that was built on `graph`. User indices follow `list_graph_users`."""
        with torch.no_grad():
            encoding = {name: value.detach() for name, value in model.eval().encode().items()}
        return cls(
            model,
            encoding,
            graph.num_users,
            build_exclusions(graph),
            compute_fallback(model, encoding, graph),
            _collect_graph_events(graph),
            *index_behaviors(graph.task, graph.behaviors),
        )

    @property
    def device(self) -> torch.device:
        return self.popularity.device

    @property
    def item_count(self) -> int:
        return self.excluded.num_items

    @property
    def reads_histories(self) -> bool:
        """Whether `rank_histories` scores a history. If not, a history only adds exclusions."""
        return has_ability(self.model, HistoryScorer) or supports_fold_in(
            self.encoding, self.item_count
        )

    def get_histories(self, users: Tensor) -> UserHistories:
        """Return the stored events of user indices, on the CPU. The row of -1 is empty."""
        stored = self._stored_histories
        return replace(stored.take(torch.where(users < len(stored), users, -1)), user=users.long())

    @torch.no_grad()
    def rank_items(
        self,
        users: Tensor,
        k: int,
        denied: Tensor | None = None,
        *,
        excluded_behaviors: Sequence[int] = (),
        cap: GroupCap | None = None,
    ) -> TopK:
        """Rank for user indices, as they were at training."""
        users = users.long().cpu()
        excluded = self._get_user_exclusions(users, self.item_count)
        if behaviors := self._get_added_behaviors(excluded_behaviors):
            excluded = _exclude_history_items(excluded, self.get_histories(users), behaviors)
        routes = self._route_users(users, np.ones(len(users), dtype=bool))
        return rank_queries(routes, excluded, k, denied, cap)

    @torch.no_grad()
    def rank_histories(
        self,
        histories: UserHistories,
        k: int,
        denied: Tensor | None = None,
        *,
        excluded_behaviors: Sequence[int] = (),
        cap: GroupCap | None = None,
    ) -> TopK:
        """Rank for whole histories, on the CPU: `get_histories(users).concatenate(new_events)`.

        A list excludes the history's items in the excluded behaviors, and `excluded[user]`. An
        empty row, and every row unless `reads_histories`, is scored as by `rank_items`.
        """
        users = histories.user
        item_count = max(self.item_count, int(histories.item.numpy().max(initial=0)) + 1)
        behaviors = self.default_excluded_behaviors + self._get_added_behaviors(excluded_behaviors)
        excluded = self._get_user_exclusions(users, item_count)
        excluded = _exclude_history_items(excluded, histories, behaviors)
        is_read = (histories.lengths.numpy() > 0) & self.reads_histories
        route = Route(is_read, partial(self._score_histories, histories), self._prior)
        return rank_queries([route, *self._route_users(users, ~is_read)], excluded, k, denied, cap)

    @torch.no_grad()
    def rank_similar_items(
        self,
        items: Tensor,
        k: int,
        relation: Relation = "similar",
        denied: Tensor | None = None,
        *,
        cap: GroupCap | None = None,
    ) -> TopK:
        """Rank the items related to item indices. A list has only related items, so may be short.

        The list of an untrained item, or of -1, is empty.
        """
        check_value("relation", relation, Relation)
        items = items.long().cpu()
        is_trained = ((items >= 0) & (items < self.item_count)).numpy()
        excluded = Exclusions.from_query_items(items.clamp(min=0).numpy(), self.item_count)
        route = Route(is_trained, lambda rows: self._score_related(items[rows], relation), None)
        return rank_queries([route], excluded, k, denied, cap)

    @cached_property
    def _excluded_csr(self) -> tuple[Indices, Indices]:
        return self.excluded.rowptr.numpy(force=True), self.excluded.item.numpy(force=True)

    @cached_property
    def _stored_histories(self) -> UserHistories:
        if self.events is not None:
            return UserHistories.from_events(self.events)
        empty = torch.empty(0, dtype=torch.long)
        return UserHistories.from_columns(empty, empty, empty, user=empty)

    @cached_property
    def _fallback(self) -> ItemPrior:
        return ItemPrior.from_scores(self.popularity)

    @cached_property
    def _prior(self) -> ItemPrior:
        """What completes the model's sparse lists."""
        if has_ability(self.model, ItemPriorProvider):
            return ItemPrior.from_scores(self.model.get_item_prior(self.encoding))
        # Negative scores distinguish the fallback's entries from a model's probabilities.
        return ItemPrior(-1 / (1 + self._fallback.scores), self._fallback.order)

    @cached_property
    def _fold_in(self) -> FoldIn:
        return FoldIn.from_encoding(self.model, self.encoding, self.popularity)

    @cached_property
    def _user_cooccurrence(self) -> Cooccurrence:
        if self.events is None:
            return Cooccurrence.from_pairs(self.excluded)
        stored = self._stored_histories
        histories = stored.filter_events(~stored.get_behavior_mask(self.negative_behaviors))
        return Cooccurrence.from_groups(histories.row, histories.item, self.item_count)

    @cached_property
    def _basket_cooccurrence(self) -> Cooccurrence:
        if self.events is None:
            return self._user_cooccurrence
        stored = self._stored_histories
        purchases = stored.filter_events(stored.get_behavior_mask(self.target_behaviors))
        return Cooccurrence.from_groups(assign_baskets(purchases), purchases.item, self.item_count)

    def _score_histories(self, histories: UserHistories, rows: Tensor) -> Tensor | SparseScores:
        if len(rows) < len(histories):
            histories = histories.take(rows)
        if (histories.user.numpy() >= self.known_user_count).any():
            is_untrained = histories.user >= self.known_user_count
            histories = replace(histories, user=histories.user.masked_fill(is_untrained, -1))
        if self.device.type != "cpu":
            histories = histories.to(self.device)
        if has_ability(self.model, HistoryScorer):
            return self.model.score_histories(self.encoding, histories)
        is_positive = ~histories.get_behavior_mask(self.negative_behaviors)
        return self._fold_in.score_histories(histories.filter_events(is_positive))

    def _score_related(self, items: Tensor, relation: Relation) -> Tensor | SparseScores:
        if relation == "bought_together":
            return self._basket_cooccurrence.score_items(items)
        if has_ability(self.model, SimilarItemScorer):
            return self.model.score_similar_items(self.encoding, items.to(self.device))
        return self._user_cooccurrence.score_items(items)

    def _get_added_behaviors(self, behaviors: Sequence[int]) -> BehaviorIndices:
        added = tuple(b for b in behaviors if b not in self.default_excluded_behaviors)
        if added and self.events is None:
            raise PygmbrError(
                "exclude needs the users' events, which this saved model (format 1) does not "
                "have. Train the model again."
            )
        return added

    def _get_user_exclusions(self, users: Tensor, item_count: int) -> Exclusions:
        rows = users.numpy()
        rows = np.where(rows < 0, self.excluded.num_users - 1, rows)
        return Exclusions.from_csr_rows(*self._excluded_csr, rows, item_count)

    def _get_factors(self, users: Tensor) -> Factors | None:
        is_default = type(self.model).score is Model.score and "user" in self.encoding
        if not is_default or has_ability(self.model, CandidateScorer):
            return None
        user, item = self.encoding["user"], self.encoding["item"]
        return Factors(users, user, item) if item.is_cpu and item.dtype == torch.float32 else None

    def _route_users(self, users: Tensor, mask: Mask) -> list[Route]:
        """Route the users in `mask` to the model if it knows them, or else to the fallback."""
        model, indices = self.model, users.numpy()
        is_known = (indices >= 0) & (indices < self.known_user_count)
        score = model.score_candidates if has_ability(model, CandidateScorer) else model.score
        return [
            Route(
                mask & is_known,
                lambda rows: score(self.encoding, users[rows].to(self.device)),
                self._prior,
                self._get_factors(users),
            ),
            Route(
                mask & ~is_known,
                lambda rows: SparseScores.create_empty(len(rows), rows.device),
                self._fallback,
            ),
        ]


def _exclude_history_items(
    excluded: Exclusions, histories: UserHistories, behaviors: Sequence[int]
) -> Exclusions:
    (index,) = histories.get_behavior_mask(behaviors).numpy().nonzero()
    row = histories.rowptr.numpy().searchsorted(index, "right") - 1
    return excluded.add_pairs(row, histories.item.numpy()[index])


def index_behaviors(
    task: Task, behaviors: tuple[str, ...]
) -> tuple[BehaviorIndices, BehaviorIndices, BehaviorIndices]:
    """Return the last three fields of a `Ranker`."""
    excluded, target = (
        tuple(index for index, name in enumerate(behaviors) if name in names)
        for names in (task.exclude, task.target)
    )
    return excluded, target, index_negative_behaviors(task, behaviors)


def _collect_graph_events(graph: BehaviorGraph) -> Events:
    """Return the graph's events, and those on its items that the minimum event counts removed."""
    stored = graph.events
    if "filtered_events" not in graph or not len(graph.filtered_events):
        return stored
    users, filtered = (
        list_graph_users(graph),
        graph.filtered_events.select_behaviors(graph.behaviors),
    )
    filtered = replace(
        filtered,
        user=users.map_indices(filtered.users)[filtered.user].astype(np.int32),
        item=stored.items.map_indices(filtered.items)[filtered.item].astype(np.int32),
    )
    filtered = filtered.take(filtered.item >= 0)
    columns = {
        name: np.concatenate([column, getattr(filtered, name)])
        for name, column in vars(stored).items()
        if isinstance(column, np.ndarray)
    }
    return replace(stored, users=users, **columns)  # type: ignore[arg-type]


def list_graph_users(graph: BehaviorGraph) -> Vocabulary:
    """Return the graph's users, followed by those that the minimum event counts removed."""
    users = graph.events.users
    return users.extend_ids(graph.filtered_events.users)[0] if "filtered_events" in graph else users


def build_exclusions(graph: BehaviorGraph) -> InteractionMatrix:
    """Return `Ranker.excluded` for a graph, including the events below the minimum counts."""
    users, behaviors = list_graph_users(graph), graph.task.exclude
    excluded = replace(graph.get_interactions(behaviors), num_users=len(users) + 1)
    if "filtered_events" in graph:
        return exclude_events(excluded, graph.filtered_events, behaviors, users, graph.events.items)
    return excluded


def exclude_events(
    excluded: InteractionMatrix,
    events: Events,
    behaviors: tuple[str, ...],
    users: Vocabulary,
    items: Vocabulary,
) -> InteractionMatrix:
    """Add the pairs of the `events` in `behaviors`, and resize `excluded` to `users`.

    `users` must contain every user of `events`. Items outside `items` are ignored.
    """
    excluded = replace(excluded, num_users=len(users) + 1)
    is_excluded = events.get_behavior_mask(behaviors)
    if not is_excluded.any():
        return excluded
    user = torch.from_numpy(users.map_indices(events.users)[events.user[is_excluded]])
    item = torch.from_numpy(items.map_indices(events.items)[events.item[is_excluded]])
    shape = excluded.num_users, excluded.num_items
    added = InteractionMatrix.from_indices(user[item >= 0], item[item >= 0], *shape)
    return excluded | added.to(excluded.keys.device)
