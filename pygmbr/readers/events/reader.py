"""`read_events`, the public entry point of the event reader."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pygmbr.data.events import Events, Part
from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.events.assembly import assemble_events
from pygmbr.readers.events.options import BadRowPolicy, DateOrder, ReaderOptions
from pygmbr.readers.events.presplit import append_held_out, is_held_out_name, resolve_sources
from pygmbr.readers.tables.sources import is_path


def read_events(
    source: Any,
    *,
    columns: Mapping[str, str | int | None] | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    behaviors: Iterable[str | int] | None = None,
    thresholds: Mapping[str, float] | None = None,
    threshold_behaviors: Iterable[str | int] | None = None,
    date_format: str | None = None,
    date_order: DateOrder | None = None,
    null_values: Iterable[str] | None = None,
    on_bad_rows: BadRowPolicy | None = None,
    max_missing_fraction: float | None = None,
    validation_path: Any = None,
    test_path: Any = None,
    allow_absent: bool = False,
) -> Events:
    """Read an event log. Every dropped row is counted in `dropped_rows` and `notes`.

    Args:
        source: a file, a directory or a glob of CSV, JSON or Parquet files; or a pandas, Polars or
            Arrow table.
        columns: for `user`, `item`, `behavior`, `rating`, `time` and `label`: a name, a 0-based
            index, a dotted path into nested data, a Hive partition key, `filename`, `dirname`, or
            `none` to ignore such a column. Standard names are recognized.
        separator: required unless it is a comma, semicolon, tab or pipe.
        header: whether a CSV file has a header, if its first row is ambiguous.
        encoding: the text encoding; UTF-8 by default.
        behaviors: the behaviors to keep, weakest first; or the names of 0/1 columns.
        thresholds: each behavior's lower bound in the rating column.
        threshold_behaviors: the behaviors that `thresholds` applies to; by default, every row with
            a number.
        date_format: a strptime pattern, such as '%d/%m/%Y'.
        date_order: the field order of ambiguous dates, as inferred from another file.
        null_values: the values that mean "missing" in the user, item and time columns.
        on_bad_rows: `error` (default) or `skip`, for malformed rows.
        max_missing_fraction: the largest accepted fraction of rows without a user or an item.
        validation_path, test_path: sources of held-out events, which set `Events.part`.
        allow_absent: accept a log that lacks some or all of `behaviors`, as one day's events may.
    """
    options = ReaderOptions.from_arguments(
        columns=columns,
        separator=separator,
        header=header,
        encoding=encoding,
        behaviors=behaviors,
        thresholds=thresholds,
        threshold_behaviors=threshold_behaviors,
        date_format=date_format,
        date_order=date_order,
        null_values=null_values,
        on_bad_rows=on_bad_rows,
        max_missing_fraction=max_missing_fraction,
        allow_absent=allow_absent,
    )
    sources = resolve_sources(source, validation_path, test_path)
    events = assemble_events(sources[Part.TRAIN], options)
    if not len(events) and not allow_absent:
        reason = (
            f"no event is left. {' '.join(events.notes)}" if events.notes else "found no events."
        )
        raise ReadError(reason, Location(str(source) if is_path(source) else "the data frame"))
    if len(sources) > 1:
        return append_held_out(events, sources)
    names = [path.name for path in sources[Part.TRAIN]] if is_path(source) else []
    if 0 < len(held_out := list(filter(is_held_out_name, names))) < len(names):
        note = (
            f"Merged {', '.join(held_out[:5])} with the other files. To keep the given split, set "
            "dataset.validation_path and dataset.test_path."
        )
        return replace(events, notes=(*events.notes, note))
    return events
