"""Logs that come already split into training, validation and test files."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pygmbr.data.events import Events, Part
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.errors import ReadError
from pygmbr.readers.events.assembly import assemble_events
from pygmbr.readers.events.behaviors import DEFAULT_BEHAVIOR
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.tables.sources import FileList, find_files, is_path

_PARAMETERS = {
    Part.TRAIN: "dataset.path",
    Part.VALIDATION: "dataset.validation_path",
    Part.TEST: "dataset.test_path",
}
_HELD_OUT_PATTERN = re.compile(r"(?<![a-z])(test(ing)?|val(id(ation)?)?|dev)(?![a-z])")


def is_held_out_name(name: str) -> bool:
    """Return whether a file name, such as `test_buy` or `val`, denotes held-out data."""
    return bool(_HELD_OUT_PATTERN.search(name.lower()))


def resolve_sources(source: Any, validation: Any, test: Any) -> dict[Part, Any]:
    """Return each part's files or data frame. A held-out file is never also a training file."""
    if validation is not None and test is None:
        reason = "dataset.validation_path requires dataset.test_path."
        raise ReadError(reason, parameter="dataset.test_path")
    sources: dict[Part, Any] = {}
    taken: set[Any] = set()
    for part, value in ((Part.TEST, test), (Part.VALIDATION, validation), (Part.TRAIN, source)):
        if value is None and part != Part.TRAIN:
            continue
        if is_path(value):
            parameter = _PARAMETERS[part]
            value = find_files(value, parameter)
            if test is not None:
                value = FileList(path for path in value if path.resolve() not in taken)
                taken.update(path.resolve() for path in value)
            if not value:
                reason = f"Every file of {parameter} also belongs to a later part of the split."
                raise ReadError(reason, parameter=parameter)
        sources[part] = value
    return dict(sorted(sources.items()))


def append_held_out(train: Events, sources: dict[Part, Any]) -> Events:
    """Append the held-out parts, read with the options and behaviors that training inferred."""
    arguments = train.reader | {"behaviors": train.behaviors, "allow_absent": True}
    options = ReaderOptions.from_arguments(**arguments, is_follow_up=True)
    parts, notes = {Part.TRAIN: train}, list(train.notes)
    for part in sorted(sources.keys() - {Part.TRAIN}):
        parameter = _PARAMETERS[part]
        events = parts[part] = assemble_events(sources[part], options)
        if not len(events):
            reason = f"{parameter} has no event of the training behaviors. {' '.join(events.notes)}"
            raise ReadError(reason, parameter=parameter)
        for column in ("time", "rating"):
            if (getattr(events, column) is None) != (getattr(train, column) is None):
                raise ReadError(
                    f"Only one of dataset.path and {parameter} has a {column} column.",
                    parameter=f"dataset.columns.{column}",
                    remedy=f"Use one name in all files, or set dataset.columns.{column}=none.",
                )
        # Repeated notes describe the shared layout, unless both parts dropped rows.
        repeated = () if events.dropped_rows else train.notes
        notes += [f"{parameter}: {note}" for note in events.notes if note not in repeated]

    tables = list(parts.values())
    # Held-out files without a behavior column hold target events, as pair files do.
    is_unlabeled = {e.behaviors == (DEFAULT_BEHAVIOR,) != train.behaviors for e in tables[1:]}
    if len(is_unlabeled) > 1:
        raise ReadError("Only one of dataset.validation_path and dataset.test_path has behaviors.")
    users, user = _merge_ids([(events.users, events.user) for events in tables])
    items, item = _merge_ids([(events.items, events.item) for events in tables])
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(events, name) for events in tables])
        for name in ("behavior", "rating", "time")
        if getattr(train, name) is not None
    }
    return replace(
        train,
        users=users,
        items=items,
        user=user,
        item=item,
        part=np.array(list(parts), np.int8).repeat([len(events) for events in tables]),
        dropped_rows=dict(sum((Counter(events.dropped_rows) for events in tables), Counter())),
        held_out_is_target=any(is_unlabeled),
        notes=tuple(notes),
        **columns,
    )


def _merge_ids(
    columns: list[tuple[Vocabulary, NDArray[np.int32]]],
) -> tuple[Vocabulary, NDArray[np.int32]]:
    merged, _ = Vocabulary.encode(pa.chunked_array([vocabulary.ids for vocabulary, _ in columns]))
    indices = [merged.map_indices(vocabulary)[index] for vocabulary, index in columns]
    return merged, np.concatenate(indices).astype(np.int32)
