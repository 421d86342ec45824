"""The state that serving keeps of a trained model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from torch import Tensor

from pygmbr.data.events import Events, Part
from pygmbr.data.fingerprint import compute_fingerprint
from pygmbr.data.task import Task
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Model
from pygmbr.models.trending import ActivityWeights, get_activity_weights
from pygmbr.ranking.fallback import attach_activity_weights
from pygmbr.ranking.ranker import Ranker, build_exclusions, exclude_events, list_graph_users
from pygmbr.serving.catalog import ItemCatalog
from pygmbr.serving.event_store import EventStore
from pygmbr.serving.local_rng import LocalGeneratorMode

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph
    from pygmbr.data.split import Split


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelArtifact:
    """
    Attributes:
        ranker: excludes every known event of an excluded behavior, held-out events included.
        users, catalog: the ids of the ranker's indices.
        weights: the model's `state_dict`.
        store: every known event. None for a model of format 1 that is not inductive.
        reader_options: the options with which the training log was read.
        activity_weights: those that validation selected for the fallback.
        last_part: the last part of the split that the model was fitted on.
        fingerprint: of the graph that it was fitted on; None once later events were applied.
        version: that of the saved model that it equals, if any.
    """

    ranker: Ranker
    users: Vocabulary
    catalog: ItemCatalog
    weights: dict[str, Tensor]
    store: EventStore | None = None
    task: Task
    behaviors: tuple[str, ...]
    reader_options: dict[str, Any]
    activity_weights: ActivityWeights = ActivityWeights()  # noqa: RUF009 (it is immutable)
    last_part: Part
    fingerprint: str | None
    version: str | None = None

    @classmethod
    def from_graph(cls, model: Model, graph: BehaviorGraph, last_part: Part) -> ModelArtifact:
        events = graph.events
        artifact = cls(
            ranker=Ranker.from_graph(model, graph),
            users=list_graph_users(graph),
            catalog=ItemCatalog(
                events.list_catalog_items(), graph.num_items, events.item_attributes
            ),
            weights=model.state_dict(),
            task=graph.task,
            behaviors=events.behaviors,
            reader_options=events.reader,
            activity_weights=get_activity_weights(graph),
            last_part=last_part,
            fingerprint=compute_graph_fingerprint(graph),
        )
        return artifact._store_graph_events(graph)

    @property
    def items(self) -> Vocabulary:
        return self.catalog.trained_items

    @property
    def history(self) -> Events | None:
        """The events of the graph that the model was built on."""
        if self.store is None:
            return None
        return self.store.select_graph_events(self.ranker.known_user_count)

    def require_store(self, feature: str) -> None:
        if self.store is None:
            raise PygmbrError(
                f"{feature} needs the training events, which this model was saved without "
                "(format 1). Train it again."
            )

    def with_store(self, store: EventStore) -> ModelArtifact:
        ranker = replace(self.ranker, events=store.select_trained_events())
        return replace(self, store=store, ranker=ranker)

    def add_held_out_events(self, split: Split) -> ModelArtifact:
        """Store and exclude the events of the parts that the model was not fitted on."""
        assert self.store is not None and split.events.part is not None
        artifact = self.exclude_events(split.events, split.task)
        held_out = split.events.take(split.events.part > self.last_part)
        return artifact._append_events(self.store, held_out)

    def restrict_to_graph(self, graph: BehaviorGraph) -> ModelArtifact:
        """Keep only the users and events of the `graph` that the model was fitted on."""
        ranker = replace(self.ranker, excluded=build_exclusions(graph).to(self.ranker.device))
        restricted = replace(self, ranker=ranker, users=list_graph_users(graph), version=None)
        return restricted._store_graph_events(graph)

    def exclude_events(self, events: Events, task: Task | None = None) -> ModelArtifact:
        """Add the users of `events`, and exclude their pairs in `task.exclude`.

        A split's `task` may name a behavior that only its test events have. Default: the model's.
        """
        users, _ = self.users.extend_ids(events.users)
        excluded = exclude_events(
            self.ranker.excluded, events, (task or self.task).exclude, users, self.items
        )
        return replace(self, users=users, ranker=replace(self.ranker, excluded=excluded))

    def rebuild_model(self, history: Events) -> tuple[Model, BehaviorGraph]:
        """Build a copy of an inductive model on the graph of `history`, on the CPU."""
        from pygmbr.data.graph import build_graph  # Other models are served without PyG.

        model = replace(self.ranker.model)
        graph = attach_activity_weights(build_graph(history, self.task), self.activity_weights)
        with LocalGeneratorMode(seed=0):
            model.build(graph)
            model.load_state_dict(self.weights)
        return model.eval(), graph

    def rebuild_ranker(self, history: Events) -> Ranker:
        with LocalGeneratorMode(seed=0):
            return Ranker.from_graph(*self.rebuild_model(history))

    def _store_graph_events(self, graph: BehaviorGraph) -> ModelArtifact:
        store = EventStore.from_graph_events(graph.events)
        if "filtered_events" in graph:
            return self._append_events(store, graph.filtered_events)
        return self.with_store(store)

    def _append_events(self, store: EventStore, events: Events) -> ModelArtifact:
        events = events.select_behaviors(self.behaviors).compact_ids()
        catalog = self.catalog.add_items(events.items)
        store = store.append_events(events, self.users, catalog.items)
        return replace(self, catalog=catalog).with_store(store)


def compute_graph_fingerprint(graph: BehaviorGraph) -> str:
    return compute_fingerprint(graph.events, graph.task)
