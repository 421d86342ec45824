"""Applying new events to a trained model, without training."""

import logging
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from pygmbr.data.events import Events
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.serving.artifact import ModelArtifact

logger = logging.getLogger("pygmbr")


def apply_events(artifact: ModelArtifact, events: Events) -> ModelArtifact:
    """Return an artifact that stores and excludes `events` and, if inductive, scores from them."""
    is_trained = artifact.items.map_indices(events.items)[events.item] >= 0
    if not is_trained.all():
        logger.warning(
            "events: %d of %d events are on items that the model was not trained on, such as '%s'.",
            (~is_trained).sum(),
            len(events),
            events.items.ids[events.item[is_trained.argmin()]],
        )
    artifact = replace(artifact.exclude_events(events), fingerprint=None, version=None)
    if artifact.store is None:
        return artifact
    catalog = artifact.catalog.add_items(events.items)
    store, rows = artifact.store.merge_events(events, artifact.users, catalog.items)
    if duplicate_count := int((rows < len(artifact.store.events)).sum()):
        logger.info("events: Skipped %d events that the model already has.", duplicate_count)
    artifact = replace(artifact, catalog=catalog).with_store(store)
    rows = rows[is_trained]
    if artifact.ranker.model.is_inductive and not store.is_in_graph[rows].all():
        return _extend_graph(artifact, rows)
    return artifact


def _extend_graph(artifact: ModelArtifact, rows: NDArray[np.int64]) -> ModelArtifact:
    """Rebuild the model with these stored rows. Their users follow those that it already scores."""
    store, pairs = artifact.store, artifact.ranker.excluded.to("cpu")
    assert store is not None
    is_in_graph, is_scored = store.is_in_graph.copy(), np.zeros(len(artifact.users), dtype=bool)
    is_in_graph[rows] = True
    is_scored[: artifact.ranker.known_user_count] = is_scored[store.events.user[rows]] = True
    order = np.argsort(~is_scored, kind="stable")
    users, new_index = artifact.users.take(order), np.argsort(order)
    store = replace(store, is_in_graph=is_in_graph).reindex_users(users, new_index)
    excluded = InteractionMatrix.from_indices(
        torch.from_numpy(new_index)[pairs.user], pairs.item, pairs.num_users, pairs.num_items
    )
    ranker = artifact.rebuild_ranker(store.select_graph_events(int(is_scored.sum())))
    return replace(artifact, ranker=replace(ranker, excluded=excluded), users=users).with_store(
        store
    )
