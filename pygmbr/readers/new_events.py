"""Reading events that happened after training, with the training log's reader options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pygmbr.data.events import Events
from pygmbr.data.time_outliers import YEAR_2200, TimeRange, find_outlier_times
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.errors import ReadError
from pygmbr.readers.events.assembly import assemble_events
from pygmbr.readers.events.behaviors import DEFAULT_BEHAVIOR
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.ids import resolve_vocabulary
from pygmbr.readers.tables.sources import find_files, is_path

# Recommending has no `dataset.*` options, so these replace the remedies that name them.
_REMEDIES = {
    "dataset.path": "",
    "dataset.on_bad_rows": "Correct or remove the row.",
    "dataset.encoding": "Use the encoding of the training log.",
    "dataset.date_format": "Write dates as in the training log, or as YYYY-MM-DD.",
}
_LAYOUT_REMEDY = "Lay it out like the training log, or as user,item,behavior,timestamp."


def read_more_events(
    source: Any,
    reader: Mapping[str, Any],
    behaviors: tuple[str, ...],
    *,
    users: Vocabulary,
    items: Vocabulary,
    time_range: TimeRange | None = None,
) -> Events:
    """Read new events for a trained model, in one pass. The result may have no rows.

    Stored options apply where they fit the source; otherwise standard column names and time
    formats are recognized, and the time column is optional. Rows without a user or an item, or
    of a behavior outside `behaviors`, are dropped and counted in `dropped_rows` and `notes`,
    however many they are. The caller logs `notes`. Errors and notes name no `dataset.*` option.

    Args:
        source: a path, a glob, a data frame or `Events`.
        reader: the training log's `Events.reader`, from any release.
        behaviors: the model's behaviors, which become those of the result.
        users, items: the model's vocabularies. Ids are respelled to match them (`resolve_ids`);
            unknown ids are kept. The result has vocabularies of its own.
        time_range: the training log's first and last time. A row whose time is missing or an
            outlier (`find_outlier_times`) is kept, so that a purchase is still excluded, and
            gets the latest plausible time.
    """
    events = source
    if not isinstance(source, Events):
        options = replace(
            ReaderOptions.from_arguments(**reader),
            behaviors=list(behaviors),
            allow_absent=True,
            is_follow_up=True,
            model_ids={"user": users, "item": items},
        )
        try:
            events = assemble_events(find_files(source) if is_path(source) else source, options)
        except ReadError as error:
            if error.parameter is None:
                raise
            remedy = _REMEDIES.get(error.parameter, _LAYOUT_REMEDY)
            raise ReadError(
                error.reason, error.location, parameter="events", remedy=remedy
            ) from error
    events = _replace_outlier_times(_map_behaviors(events, behaviors), time_range)
    user_ids, user = resolve_vocabulary(events.users, events.user, users)
    item_ids, item = resolve_vocabulary(events.items, events.item, items)
    return replace(events, users=user_ids, items=item_ids, user=user, item=item, part=None)


def _map_behaviors(events: Events, behaviors: tuple[str, ...]) -> Events:
    """Recode `events` to `behaviors`, dropping the rows of any other behavior."""
    codes = np.array([behaviors.index(b) if b in behaviors else -1 for b in events.behaviors], int)
    counts = np.bincount(events.behavior, minlength=len(codes))
    notes, dropped_rows = list(events.notes), dict(events.dropped_rows)
    for index in np.flatnonzero((codes < 0) & (counts > 0)):
        name, count = events.behaviors[index], int(counts[index])
        if name != DEFAULT_BEHAVIOR:
            notes.append(f"Left out {count:,} of '{name}': not a behavior of the model.")
            dropped_rows["unselected_behavior"] = dropped_rows.get("unselected_behavior", 0) + count
        elif len(behaviors) == 1:
            codes[index] = 0
        else:
            raise ReadError(
                "The events have no behavior column. "
                f"Add a column 'behavior' that holds one of: {', '.join(behaviors)}."
            )
    behavior = codes[events.behavior]
    return replace(
        events,
        behaviors=behaviors,
        behavior=behavior.astype(np.uint8),
        notes=tuple(notes),
        dropped_rows=dropped_rows,
    ).take(behavior >= 0)


def _replace_outlier_times(events: Events, time_range: TimeRange | None) -> Events:
    if events.time is None or not (is_outlier := find_outlier_times(events.time, time_range)).any():
        return events
    latest = events.time[~is_outlier].max(initial=time_range[1] if time_range else -YEAR_2200)
    note = f"Replaced {is_outlier.sum():,} missing or implausible times with the latest valid time."
    time = None if latest == -YEAR_2200 else np.where(is_outlier, latest, events.time)
    return replace(events, time=time, notes=(*events.notes, note))
