"""Reading the events that happened after a model was trained."""

import logging
from typing import Any

from pygmbr.data.events import Events
from pygmbr.errors import PygmbrError
from pygmbr.readers.new_events import read_more_events
from pygmbr.serving.artifact import ModelArtifact

logger = logging.getLogger("pygmbr")


def read_new_events(source: Any, artifact: ModelArtifact) -> Events:
    """Read a path, a data frame or `Events` with the model's reader options, behaviors and ids."""
    try:
        events = read_more_events(
            source,
            artifact.reader_options,
            artifact.behaviors,
            users=artifact.users,
            items=artifact.catalog.items,
            time_range=artifact.store.time_range if artifact.store else None,
        )
    except PygmbrError as error:
        error.args = (f"events: {error}",)  # Keeps the fields of a `ReadError`.
        raise
    for note in events.notes:
        logger.warning("events: %s", note)
    return events
