"""Interpreting the events of one session by the rules of event logs, without opening a table."""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pygmbr.data.behaviors import STAR_THRESHOLDS, is_reversal
from pygmbr.data.events import normalize_behavior_name
from pygmbr.data.time_outliers import DAY, find_outlier_times
from pygmbr.errors import PygmbrError, create_choice_error
from pygmbr.readers.column_names import IGNORE, match_columns, match_name
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.events.scalar_times import is_missing_value, parse_times
from pygmbr.readers.events.time_formats import INVALID
from pygmbr.readers.ids import normalize_id, resolve_ids
from pygmbr.readers.tables.typed import convert_frame
from pygmbr.serving.artifact import ModelArtifact
from pygmbr.serving.ids import format_id
from pygmbr.serving.queries import QueryError

_ROLES = ("item", "behavior", "rating", "time")
_SAFE_GAP = 179 * DAY
_MAX_LABEL_LENGTH = 1000  # Bounds the memory of the cache.
_THOUSANDS_PATTERN = re.compile(r"\s*-?[1-9]\d?\d?,\d\d\d\s*")


class SessionEvent(NamedTuple):
    """`time` and `rating` are None if and only if the model's stored events have none."""

    item: str
    behavior: int
    time: int | None
    rating: float | None


class SessionParser:
    """Reads sessions with a model's reader options, ids and behaviors."""

    def __init__(self, artifact: ModelArtifact) -> None:
        self.options = ReaderOptions.from_arguments(**artifact.reader_options)
        self.items, self.behaviors = artifact.catalog.items, artifact.behaviors
        self.time_range = artifact.store.time_range if artifact.store else None
        self.mean_ratings = artifact.store.mean_ratings if artifact.store else None
        self.null_values = self.options.get_null_values()
        # The model may have been trained with `None` as an id.
        is_known = self.items.lookup_indices(self.null_values) >= 0
        self.null_items = set(np.array(self.null_values)[~is_known].tolist())
        self.column_choices = tuple(self.options.columns[role] for role in _ROLES)

    def parse_events(self, source: Any) -> list[SessionEvent]:
        """Return the events of a list of mappings or a data frame, in time order.

        As in a file, an event without an item, below every threshold, or of a reversing behavior
        that the model lacks is dropped. Raises `QueryError`.
        """
        rows = []
        for index, record in enumerate(_list_records(source)):
            if row := self._parse_record(record, f"events[{index}]"):
                rows.append(row)
        if not rows:
            return []
        parameters, items, behaviors, ratings, values = zip(*rows, strict=True)
        times = self._resolve_times(values, parameters)
        events = map(
            SessionEvent, resolve_ids(items, self.items), behaviors, times, ratings, strict=True
        )
        ordered = sorted(events, key=lambda event: event.time or 0)
        return ordered if self.time_range else [event._replace(time=None) for event in ordered]

    def _parse_record(
        self, record: Any, parameter: str
    ) -> tuple[str, str, int, float | None, Any] | None:
        if not isinstance(record, Mapping):
            raise QueryError(
                f"{parameter} must be a mapping of item, behavior and optionally time, "
                f"not {type(record).__name__}.",
                parameter,
            )
        role = "item"
        try:
            keys = _match_keys(tuple(record), self.column_choices)
            if keys[0] is None:
                raise PygmbrError(f"It is missing. The keys are: {', '.join(map(str, record))}.")
            item, label, rating, time = (
                None if key is None or is_missing_value(record[key]) else record[key]
                for key in keys
            )
            if item is None or (item := format_id(item, "item")).strip() in self.null_items:
                return None
            label = "" if label is None else _normalize_label(str(label)[:_MAX_LABEL_LENGTH])
            role = "rating"
            rating = self._parse_rating(rating) if self._is_rated(label) else None
            role = "behavior"
            behavior = self._resolve_behavior(label, rating)
        except PygmbrError as error:
            raise QueryError(f"{parameter}.{role}: {error}", f"{parameter}.{role}") from error
        if behavior is None:
            return None
        if self.mean_ratings is None:
            rating = None
        elif rating is None:
            rating = float(self.mean_ratings[behavior])
        return parameter, item, behavior, rating, time

    def _is_rated(self, label: str) -> bool:
        """Return whether a rating, if there is one, determines the behavior instead of `label`."""
        if not self.options.thresholds:
            return self.mean_ratings is not None or not label
        return not label or label in (self.options.threshold_behaviors or [label])

    def _parse_rating(self, value: Any) -> float | None:
        if value is None or (text := str(value).strip()) in self.null_values:
            return None
        try:
            rating = (
                math.nan if _THOUSANDS_PATTERN.fullmatch(text) else float(text.replace(",", "."))
            )
        except ValueError:
            rating = math.nan
        if not abs(rating) < 1e38:
            raise PygmbrError(f"Expected a number, not {text[:60]!r}.")
        if not self.options.thresholds and not 0 <= rating <= 5:
            raise PygmbrError(f"{rating:g} is outside the star range 0 to 5.")
        return rating

    def _resolve_behavior(self, label: str, rating: float | None) -> int | None:
        """Return the behavior's index, or None if the event is dropped."""
        # Only explicit thresholds replace a label.
        if rating is not None and (self.options.thresholds or not label):
            thresholds = self.options.thresholds or STAR_THRESHOLDS
            if not {*thresholds}.isdisjoint(self.behaviors):
                name = [None, *thresholds][bisect_right(list(thresholds.values()), rating)]
                return self.behaviors.index(name) if name in self.behaviors else None
        if label in self.behaviors:
            return self.behaviors.index(label)
        if is_reversal(label):
            return None
        # A session has no log for a note on dropped events, so a typo must not pass silently.
        if label:
            raise create_choice_error("behavior", label[:60], self.behaviors)
        if len(self.behaviors) > 1:
            raise PygmbrError(f"It is missing. Choices: {', '.join(self.behaviors)}.")
        return 0

    def _resolve_times(self, values: Sequence[Any], parameters: Sequence[str]) -> Sequence[int]:
        """Events with a missing or implausible time follow the latest valid one, in their order."""
        latest = self.time_range[1] if self.time_range else 0
        if all(value is None for value in values):
            return range(latest + 1, latest + 1 + len(values))
        time = parse_times(values, self.options)
        if (is_invalid := time == INVALID).any():
            index = int(is_invalid.argmax())
            raise QueryError(
                f"{parameters[index]}.time: Cannot read {str(values[index])[:60]!r}. "
                "Write times as in the training log, in ISO 8601, or as Unix times.",
                f"{parameters[index]}.time",
            )
        times = time.tolist()
        # `find_outlier_times` accepts such a continuation of the log, but costs more than the rest.
        if self.time_range and self.time_range[0] <= min(times) <= max(times) <= latest + _SAFE_GAP:
            return times
        if (is_outlier := find_outlier_times(time, self.time_range)).any():
            latest = int(time[~is_outlier].max(initial=latest))
            time[is_outlier] = latest + 1 + np.arange(is_outlier.sum())
        return time.tolist()


def _list_records(source: Any) -> Sequence[Any]:
    if source is None:
        return ()
    if isinstance(source, list | tuple):
        return source
    try:
        table = convert_frame(source)
        # Python's datetime has no nanoseconds.
        columns = [
            c.cast(pa.timestamp("us"), safe=False) if pa.types.is_timestamp(c.type) else c
            for c in table.columns
        ]
    except PygmbrError, pa.ArrowException:
        raise QueryError(
            f"events must be a list of mappings or a data frame, not {type(source).__name__}.",
            "events",
        ) from None
    return pa.table(columns, table.column_names).to_pylist()


@lru_cache(maxsize=256)
def _match_keys(keys: tuple[Any, ...], choices: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return each role's key: its name in the training log, its own, or another standard name."""
    names, matched = [str(key) for key in keys], []
    for role, choice in zip(_ROLES, choices, strict=True):
        indices = match_name(names, choice) if isinstance(choice, str) and choice != IGNORE else []
        indices = indices or match_name(names, role)
        if not indices and choice != IGNORE:
            indices = match_columns(role, names)
        if len(indices) > 1:
            raise PygmbrError(
                f"Both {names[indices[0]]} and {names[indices[1]]} may be the {role}."
            )
        matched.append(keys[indices[0]] if indices else None)
    return tuple(matched)


@lru_cache(maxsize=256)
def _normalize_label(label: str) -> str:
    return normalize_behavior_name(normalize_id(label))
