"""Validation of the options of `read_events`."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, Literal

from pygmbr.data.events import normalize_behavior_name
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import create_choice_error
from pygmbr.options import UnitInterval, check_value
from pygmbr.readers.column_names import IGNORE, ROLES, ColumnMapping
from pygmbr.readers.errors import ReadError
from pygmbr.readers.limits import MAX_BEHAVIORS
from pygmbr.readers.tables import TableOptions
from pygmbr.readers.tables.dialect import parse_separator
from pygmbr.readers.tables.text import parse_encoding

DEFAULT_NULL_VALUES = ("NA", "NULL", "null", "NaN", "None", "\\N")
DEFAULT_MAX_MISSING_FRACTION = 0.75

DateOrder = Literal["dmy", "mdy", "ymd"]
BadRowPolicy = Literal["error", "skip"]


@dataclass(frozen=True)
class ReaderOptions:
    """The validated options of `read_events`. None selects the default.

    Attributes:
        is_follow_up: the options were completed by reading the training log. No column is
            inferred, and rows without a behavior are kept as `interaction`.
        model_ids: a trained model's `user` and `item` vocabularies, when reading its new events.
            The other options then describe the training log and apply only where they fit.
    """

    columns: ColumnMapping
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    behaviors: list[str] | None = None
    thresholds: dict[str, float] | None = None
    threshold_behaviors: list[str] | None = None
    date_format: str | None = None
    date_order: DateOrder | None = None
    null_values: list[str] | None = None
    on_bad_rows: BadRowPolicy | None = None
    max_missing_fraction: float | None = None
    allow_absent: bool = False
    is_follow_up: bool = False
    model_ids: Mapping[str, Vocabulary] | None = None

    @classmethod
    def from_arguments(cls, **arguments: Any) -> ReaderOptions:
        parsers: dict[str, Any] = {
            "separator": parse_separator,
            "encoding": parse_encoding,
            "behaviors": lambda value: _parse_names(value, "dataset.behaviors"),
            "threshold_behaviors": lambda value: _parse_names(value, "dataset.threshold_behaviors"),
            "thresholds": _parse_thresholds,
            "null_values": lambda value: [str(text).strip() for text in _split_list(value)],
        }
        parsed = {
            name: parsers[name](value) if name in parsers else value
            for name, value in arguments.items()
            if value is not None
        }
        parsed["columns"] = _parse_columns(parsed.get("columns", {}))
        options = cls(**parsed)
        check_value("dataset.header", options.header, bool | None)
        check_value("date_order", options.date_order, DateOrder | None)
        check_value("dataset.on_bad_rows", options.on_bad_rows, BadRowPolicy | None)
        check_value(
            "dataset.max_missing_fraction", options.max_missing_fraction, UnitInterval | None
        )
        if options.threshold_behaviors and not options.thresholds:
            raise ReadError(
                "dataset.threshold_behaviors requires dataset.thresholds.",
                parameter="dataset.thresholds",
            )
        return options

    @property
    def is_lenient(self) -> bool:
        return self.model_ids is not None

    def get_null_values(self) -> list[str]:
        return ["", *(DEFAULT_NULL_VALUES if self.null_values is None else self.null_values)]

    def to_table_options(self) -> TableOptions:
        return TableOptions(
            self.columns,
            separator=self.separator,
            header=self.header,
            encoding=self.encoding or "utf-8",
            skip_bad_rows=self.on_bad_rows == "skip",
            is_lenient=self.is_lenient,
        )

    def to_arguments(self) -> dict[str, Any]:
        """Return the JSON-ready keyword arguments of `read_events`, without the defaults."""
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}
        columns = {role: choice for role, choice in self.columns.items() if choice is not None}
        arguments["columns"] = columns or None
        arguments |= dict.fromkeys(("allow_absent", "is_follow_up", "model_ids"))
        return {name: value for name, value in arguments.items() if value is not None}


def _parse_columns(columns: Mapping[str, Any]) -> ColumnMapping:
    if not isinstance(columns, Mapping):
        reason = f"dataset.columns must map each of {', '.join(ROLES)} to a column."
        raise ReadError(reason, parameter="dataset.columns")
    mapping: ColumnMapping = dict.fromkeys(ROLES)
    for role, choice in columns.items():
        if role not in ROLES:
            raise create_choice_error("key of dataset.columns", role, ROLES)
        if choice is not None:
            text = IGNORE if str(choice).lower() == IGNORE else str(choice)
            mapping[role] = int(text) if re.fullmatch("[0-9]{1,9}", text) else text
    for role in ("user", "item"):
        if mapping[role] == IGNORE:
            parameter = f"dataset.columns.{role}"
            raise ReadError(f"{parameter} cannot be none: it is required.", parameter=parameter)
    return mapping


def _parse_thresholds(thresholds: Mapping[Any, Any]) -> dict[str, float]:
    """Return the thresholds in ascending order."""
    try:
        entries = sorted(((float(b), name) for name, b in thresholds.items()), key=lambda e: e[0])
        bounds = [bound for bound, _ in entries]
        is_valid = all(map(math.isfinite, bounds)) and all(a < b for a, b in pairwise(bounds))
    except AttributeError, TypeError, ValueError:
        is_valid = False
    if not is_valid:
        raise ReadError(
            "dataset.thresholds must map each behavior to a distinct lower bound, "
            "such as {glance:0,watch:60,finish:1800}.",
            parameter="dataset.thresholds",
        )
    names = _parse_names([name for _, name in entries], "dataset.thresholds")
    return dict(zip(names, bounds, strict=True))


def _parse_names(labels: Any, parameter: str) -> list[str]:
    names = [normalize_behavior_name(label) for label in _split_list(labels)]
    if not 1 <= len(set(names)) == len(names) <= MAX_BEHAVIORS or "" in names:
        reason = f"{parameter} takes 1 to {MAX_BEHAVIORS} names, each of them once."
        raise ReadError(reason, parameter=parameter)
    return names


def _split_list(value: Any) -> Iterable[Any]:
    is_scalar = isinstance(value, str) or not isinstance(value, Iterable)
    return str(value).split(",") if is_scalar else value
