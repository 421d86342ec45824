"""Recommendations in the ids of the input, from a trained or a saved model.

Modules that import DuckDB or SciPy are imported on first use, which shortens a command's start-up.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Unpack, get_args

import numpy as np
import pyarrow as pa
import torch

from pygmbr.data.events import Part
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Model
from pygmbr.models.protocols import Relation
from pygmbr.ranking.ranker import Ranker
from pygmbr.serving.artifact import ModelArtifact
from pygmbr.serving.catalog import ItemCatalog
from pygmbr.serving.embeddings import NodeType, iter_embedding_tables
from pygmbr.serving.ids import Ids, parse_id
from pygmbr.serving.queries import (
    AttributeOptions,
    ListOptions,
    QueryError,
    SessionQuery,
    SessionResult,
    UserListOptions,
)
from pygmbr.serving.restrictions import Restrictions, resolve_query_ids, resolve_restrictions
from pygmbr.serving.serialization import load_artifact, save_artifact
from pygmbr.serving.tables import (
    SIMILAR_ITEM_COLUMNS,
    append_provenance,
    create_session_table,
    create_top_k_table,
)
from pygmbr.serving.updates import apply_events
from pygmbr.serving.writers import write_tables

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph
    from pygmbr.data.split import Split
    from pygmbr.serving.attribute_similarity import AttributeSimilarity
    from pygmbr.serving.sessions import SessionRanker

_BATCH_ROW_COUNT = 1 << 18


class TrainingRecord(Protocol):
    """The public attributes of a `TrainingResult`, which serving may not import."""

    @property
    def model(self) -> Model: ...
    @property
    def graph(self) -> BehaviorGraph: ...
    @property
    def upto(self) -> Part: ...
    @property
    def best_epoch(self) -> int: ...
    @property
    def history(self) -> Sequence[Any]: ...
    @property
    def validation(self) -> dict[str, float]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    """A model that is ready to recommend. It is immutable, so threads may share one.

    Attributes:
        trained: the result of its training; None after `load` or `with_events`.
    """

    artifact: ModelArtifact
    trained: TrainingRecord | None = None

    @classmethod
    def from_training_result(cls, trained: TrainingRecord, split: Split) -> Recommender:
        """Serve a model that was fitted on `split`. Its lists exclude the held-out events too."""
        artifact = ModelArtifact.from_graph(trained.model, trained.graph, trained.upto)
        return cls(artifact.add_held_out_events(split), trained)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model_class: type[Model] | str | None = None
    ) -> Recommender:
        """Load a saved model, on the CPU. See `pygmbr.load`."""
        return cls(load_artifact(Path(path).expanduser(), model_class))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a directory, atomically replacing the model that is there."""
        save_artifact(self.artifact, Path(path).expanduser())

    @property
    def ranker(self) -> Ranker:
        """The ranker for serving. Metrics need that of `restrict_to_graph`."""
        return self.artifact.ranker

    @property
    def users(self) -> Vocabulary:
        return self.artifact.users

    @property
    def items(self) -> Vocabulary:
        return self.artifact.items

    @property
    def catalog(self) -> ItemCatalog:
        return self.artifact.catalog

    @property
    def version(self) -> str | None:
        """The version of a loaded model, as `store.read_model_version` gives it; otherwise None."""
        return self.artifact.version

    def __repr__(self) -> str:
        name, user_count = self.ranker.model.name, self.ranker.known_user_count
        return f"Recommender({name}, {user_count:,} users, {len(self.items):,} items)"

    def restrict_to_graph(self, graph: BehaviorGraph) -> Recommender:
        """Return the tested model, which knows only the users and events of the fitted `graph`."""
        return Recommender(self.artifact.restrict_to_graph(graph))

    def with_events(self, events: Any) -> Recommender:
        """Return a recommender that also knows `events`: a path, a data frame or `Events`.

        Every model excludes the new purchases. One that `is_inductive` also scores from the new
        events, for new users too.
        """
        from pygmbr.serving.new_events import read_new_events

        return Recommender(apply_events(self.artifact, read_new_events(events, self.artifact)))

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        events: Any = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        explain: bool = False,
        **options: Unpack[UserListOptions],
    ) -> pa.Table:
        """Return each user's top `k` items, as rows of user, item, rank, score and source.

        Args:
            users: one id or many; by default, all users. A user that is unknown to the model gets
                the popular items, with the source `popular`.
            events: the events since training, as for `with_events`.
            allow, deny: the only items that may appear, and those that may not.
            explain: add the columns `behaviors` and `via`, if the model implements `explain`.
            options: `filter`, `exclude`, `group_by` and `max_per_group`, as in `ListOptions`.
        """
        return pa.concat_tables(self.batches(users, k, events, allow, deny, explain, **options))

    def batches(
        self,
        users: Ids | None = None,
        k: int = 10,
        events: Any = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        explain: bool = False,
        **options: Unpack[UserListOptions],
    ) -> Iterator[pa.Table]:
        """Yield the rows of `recommend` in at least one table. No user's list spans two."""
        updated = self if events is None else self.with_events(events)
        request = ListOptions(k=k, allow=allow, deny=deny, explain=explain, **options)
        restrictions = resolve_restrictions(request, updated.artifact)
        restrictions.log_unknown_items(updated.catalog)
        ids, indices = resolve_query_ids(users, "users", updated.users)
        return updated.rank_users(ids, indices, k, restrictions, explain)

    def recommend_for_session(
        self,
        events: Any,
        user: str | int | None = None,
        k: int = 10,
        allow: Ids | None = None,
        deny: Ids | None = None,
        explain: bool = False,
        **options: Unpack[UserListOptions],
    ) -> pa.Table:
        """Return one list from a few events, without rebuilding or changing the model.

        The columns and the other arguments are those of `recommend`.

        Args:
            events: mappings with `item`, `behavior` and optionally `time`, or a data frame.
            user: the user whose stored events precede `events`, if there are any.
        """
        query = SessionQuery(
            events=events, user=user, k=k, allow=allow, deny=deny, explain=explain, **options
        )
        (result,) = self.recommend_for_sessions([query])
        if isinstance(result, QueryError):
            raise result
        return create_session_table(
            result, None if user is None else parse_id(user, "user", self.users)
        )

    def recommend_for_sessions(
        self, queries: Sequence[SessionQuery]
    ) -> list[SessionResult | QueryError]:
        """Return each query's list, or the error that its arguments cause. Nothing is logged."""
        return self._session_ranker.rank_queries(queries)

    def find_similar_items(
        self,
        items: Ids | None = None,
        k: int = 10,
        relation: Relation = "similar",
        allow: Ids | None = None,
        deny: Ids | None = None,
        **options: Unpack[AttributeOptions],
    ) -> pa.Table:
        """Return rows of query_item, item, rank and score. Nothing is logged.

        Args:
            items: one id or many; by default, the whole catalog. An unknown item has no rows.
            relation: `similar` or `bought_together`. An item whose events give it no similar item,
                such as a new one, gets those with similar attributes.
            allow, deny, options: as for `recommend`.
        """
        request = ListOptions(k=k, allow=allow, deny=deny, **options)
        restrictions = resolve_restrictions(request, self.artifact, relation)
        ids, indices = resolve_query_ids(items, "items", self.catalog.items)
        return pa.concat_tables(self.rank_similar_items(ids, indices, k, restrictions, relation))

    def export_embeddings(self, path: str | os.PathLike[str], node_type: NodeType = "item") -> None:
        """Write a Parquet file with the columns `node_type` and `embedding`."""
        if Path(path).suffix.lower() != ".parquet":
            raise PygmbrError(f"path must be a .parquet file, not '{path}'.")
        write_tables(iter_embedding_tables(self.artifact, node_type), Path(path).expanduser())

    def build_indexes(self) -> None:
        """Build the lookup structures that the first queries would otherwise build."""
        item = self.items.ids[0].as_py()
        events = [{"item": text, "behavior": self.artifact.behaviors[0]} for text in (item, "\0")]
        users = "\0", self.users.ids[0].as_py()
        self.recommend_for_sessions(
            [SessionQuery(user=user, events=new) for user in users for new in (events, None)]
        )
        if self.artifact.store is not None:
            for relation in get_args(Relation):
                self.find_similar_items([item, "\0"], relation=relation)
        if self.catalog.attributes is not None:
            self._attribute_similarity.rank_items(torch.tensor([0]), 1, None, None)

    def rank_users(
        self, ids: pa.Array, indices: np.ndarray, k: int, restrictions: Restrictions, explain: bool
    ) -> Iterator[pa.Table]:
        """Yield the rows for users given by id and by index in `users`, where -1 is unknown."""
        denied, cap = (
            restrictions.create_deny_mask(self.catalog),
            restrictions.create_cap(self.catalog),
        )
        for batch_ids, users in self._split_queries(ids, indices, k):
            items, scores = self.ranker.rank_items(
                users, k, denied, excluded_behaviors=restrictions.excluded_behaviors, cap=cap
            )
            table = create_top_k_table(batch_ids, self.catalog.items, items, scores)
            yield append_provenance(table, self.artifact, users, items, explain)

    def rank_similar_items(
        self,
        ids: pa.Array,
        indices: np.ndarray,
        k: int,
        restrictions: Restrictions,
        relation: Relation,
    ) -> Iterator[pa.Table]:
        """Yield the rows for items given by id and by index in `catalog`, where -1 is unknown."""
        denied, cap = (
            restrictions.create_deny_mask(self.catalog),
            restrictions.create_cap(self.catalog),
        )
        has_attributes = relation == "similar" and self.catalog.attributes is not None
        for batch_ids, queries in self._split_queries(ids, indices, k):
            items, scores = self.ranker.rank_similar_items(queries, k, relation, denied, cap=cap)
            is_empty = (items[:, 0] < 0) & (queries >= 0) & has_attributes
            if denied is not None and is_empty.any():
                # A restriction only removes items; it does not change the similarity.
                top_items, _ = self.ranker.rank_similar_items(queries[is_empty], 1)
                is_empty[is_empty.clone()] = top_items[:, 0] < 0
            if is_empty.any():
                items[is_empty], scores[is_empty] = self._attribute_similarity.rank_items(
                    queries[is_empty], items.shape[1], denied, cap
                )
            table = create_top_k_table(batch_ids, self.catalog.items, items, scores)
            yield table.rename_columns(SIMILAR_ITEM_COLUMNS)

    def _split_queries(
        self, ids: pa.Array, indices: np.ndarray, k: int
    ) -> Iterator[tuple[pa.Array, torch.Tensor]]:
        """Yield at least one batch."""
        batch_size = max(1, _BATCH_ROW_COUNT // min(k, len(self.items)))
        for start in range(0, max(len(ids), 1), batch_size):
            batch = slice(start, start + batch_size)
            yield ids[batch], torch.from_numpy(indices[batch])

    @cached_property
    def _session_ranker(self) -> SessionRanker:
        from pygmbr.serving.sessions import SessionRanker

        return SessionRanker(self.artifact)

    @cached_property
    def _attribute_similarity(self) -> AttributeSimilarity:
        from pygmbr.serving.attribute_similarity import AttributeSimilarity

        return AttributeSimilarity.from_attributes(
            self.catalog.aligned_attributes, self.ranker.popularity
        )
