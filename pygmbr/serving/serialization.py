"""Conversion between a `ModelArtifact` and the manifest and files of a saved model."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pygmbr.data.events import Events, Part
from pygmbr.data.items import ItemAttributes
from pygmbr.data.task import Task
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.models import resolve_model_class
from pygmbr.models.base import Model
from pygmbr.models.trending import ActivityWeights
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.ranking.ranker import Ranker, index_behaviors
from pygmbr.serving.artifact import ModelArtifact
from pygmbr.serving.catalog import ItemCatalog
from pygmbr.serving.embedding_model import SavedEmbeddingModel, get_saved_identity, is_substitutable
from pygmbr.serving.event_store import EVENT_COLUMNS, EventStore
from pygmbr.serving.local_rng import LocalGeneratorMode
from pygmbr.serving.store import Content, get_model_version, read_directory, write_directory


def save_artifact(artifact: ModelArtifact, directory: Path) -> None:
    ranker, catalog, store = artifact.ranker, artifact.catalog, artifact.store
    metadata = {
        "model": get_saved_identity(ranker.model),
        "inner_product": is_substitutable(ranker.model),
        "options": ranker.model.get_options(),
        "task": asdict(artifact.task),
        "behaviors": artifact.behaviors,
        "reader": artifact.reader_options,
        "fallback": asdict(artifact.activity_weights),
        "fitted_upto": artifact.last_part.name.lower(),
        "fingerprint": artifact.fingerprint,
        "known_users": ranker.known_user_count,
    }
    contents: dict[str, Content] = {
        "users": pa.table({"id": artifact.users.ids}),
        "items": pa.table({"id": catalog.items.ids}),
        "ranking": {"excluded": ranker.excluded.keys, "popularity": ranker.popularity},
        "weights": artifact.weights,
    }
    if not ranker.model.is_inductive or ranker.model.saves_encoding:
        contents["encoding"] = ranker.encoding
    if store is not None:
        columns = {name: getattr(store.events, name) for name in EVENT_COLUMNS}
        columns["in_graph"] = store.is_in_graph
        contents["events"] = pa.table({n: c for n, c in columns.items() if c is not None})
    if catalog.attributes is not None:
        contents["attributes"] = catalog.attributes.to_arrow()
    write_directory(directory, metadata, contents)


def load_artifact(directory: Path, model_class: type[Model] | str | None = None) -> ModelArtifact:
    metadata, contents = read_directory(directory)
    model = _create_model(metadata, model_class).eval()
    task, behaviors = Task(**metadata["task"]), tuple(metadata["behaviors"])
    task = replace(task, target=tuple(task.target), exclude=tuple(task.exclude))
    users, items = (Vocabulary(contents[n]["id"].combine_chunks()) for n in ("users", "items"))
    ranking = _copy_tensors(contents["ranking"])
    attributes = None
    if "attributes" in contents:
        attributes = ItemAttributes.from_arrow(contents["attributes"])
    catalog = ItemCatalog(items, len(ranking["popularity"]), attributes)
    ranker = Ranker(
        model,
        _copy_tensors(contents.get("encoding", {})),
        metadata["known_users"],
        InteractionMatrix(ranking["excluded"], len(users) + 1, catalog.trained_count),
        ranking["popularity"],
        None,
        *index_behaviors(task, behaviors),
    )
    artifact = ModelArtifact(
        ranker=ranker,
        users=users,
        catalog=catalog,
        # Only an inductive model reads its weights to rank. The others' stay memory-mapped.
        weights=_copy_tensors(contents["weights"]) if model.is_inductive else contents["weights"],
        task=task,
        behaviors=behaviors,
        reader_options=metadata["reader"],
        activity_weights=ActivityWeights(**metadata.get("fallback", {})),
        last_part=Part[metadata["fitted_upto"].upper()],
        fingerprint=metadata["fingerprint"],
        version=get_model_version(metadata),
    )
    if "events" not in contents:
        return artifact
    store = _load_event_store(contents["events"], artifact)
    if model.is_inductive:
        model, _ = artifact.rebuild_model(store.select_graph_events(ranker.known_user_count))
        with torch.no_grad(), LocalGeneratorMode(seed=0):
            ranker = replace(ranker, model=model, encoding=ranker.encoding or model.encode())
    return replace(artifact, ranker=ranker).with_store(store)


def _create_model(metadata: dict[str, Any], model_class: type[Model] | str | None) -> Model:
    if model_class is None and metadata.get("inner_product"):
        return SavedEmbeddingModel.from_manifest(metadata["model"], metadata["options"])
    resolved_class = resolve_model_class(metadata["model"], model_class)
    return resolved_class(**{**resolved_class.legacy_options, **metadata["options"]})


def _load_event_store(table: pa.Table, artifact: ModelArtifact) -> EventStore:
    columns: dict[str, Any] = {name: np.array(table[name]) for name in table.column_names}
    # Format 1 has only the events of the graph.
    is_in_graph = columns.pop("in_graph", np.ones(len(table), dtype=bool))
    catalog = artifact.catalog
    events = Events(
        artifact.users,
        catalog.items,
        artifact.behaviors,
        **columns,
        item_attributes=catalog.attributes,
    )
    return EventStore(events, is_in_graph, catalog.trained_items)


def _copy_tensors(mapped: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies are aligned for vectorized kernels, and unaffected by changes to the file."""
    return {name: value.clone() for name, value in mapped.items()}
