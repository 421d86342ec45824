"""Inferring from their values the columns that have no standard name: times, labels and flags."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pygmbr.data.events import normalize_behavior_name
from pygmbr.readers.column_names import ColumnChoice, format_columns, normalize_column_name
from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.events.columns import ColumnSelection, is_binary_column
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.events.time_formats import is_date_text, is_timestamp_number
from pygmbr.readers.tables import Table
from pygmbr.readers.tables.sources import get_file_stem

_ACTIONS = (
    "click|clk|view|pv|impression|read|play|watch|listen|finish|like|dislike|hate|fav|favou?rite|"
    "collect|save|wishlist|follow|share|forward|comment|(?:addto)?cart|buy|bought|purchase|order|"
    "transaction|booking|convert|conversion|install|download|recommend"
)
_FLAG_NAME = re.compile(rf"(is|has|was|did)?(long)?({_ACTIONS})(s|e?d)?(flag|label)?")
_LABEL_NAME = re.compile(
    r"(is)?(label|target|y|positive|relevant|response|reward|outcome|feedback)"
)
# Dates of a user or an item, not of the event.
_ATTRIBUTE_DATE_NAME = re.compile(
    r"birth|dob$|born|releas|publi|launch|regist|signup|join|since|expir|deliver|ship|checkin"
)
_TIME_NAME = re.compile(r"time|date|stamp|epoch|day|^(ts|dt|ds|t)$")
_ID_NAME = re.compile(r"(id|no|nr|num|number|code|key|hash|isbn|ean|upc)$|phone|mobile|session")


def infer_columns(
    table: Table, selection: ColumnSelection, options: ReaderOptions
) -> tuple[ReaderOptions, list[str]]:
    """Return `options` with the inferred columns filled in, and a note on each."""
    unused, columns, notes = selection.list_unused(table), dict(options.columns), []
    keys = {i: normalize_column_name(table.get_leaf_name(i)) * table.has_header for i in unused}
    behaviors = options.behaviors

    if not selection.flags and "rating" not in selection.roles and columns["label"] is None:
        labels = [
            i for i in unused if _LABEL_NAME.fullmatch(keys[i]) and is_binary_column(table, i)
        ]
        if selection.has_behaviors:  # Beside a behavior, `target` or `y` may be any attribute.
            labels = [index for index in labels if keys[index] == "label"]
        if (index := _get_only_candidate(table, labels, "label")) is not None:
            columns["label"] = _get_choice(table, index)
            notes.append(f"Column {table.columns[index]!r} is a 0/1 label.")

    is_unlabeled = not selection.has_behaviors and columns["label"] is None
    if is_unlabeled and behaviors is None and columns["behavior"] is None:
        flags = _find_flag_columns(table, keys)
        if flags:
            behaviors = list(
                dict.fromkeys(normalize_behavior_name(table.columns[i]) for i in flags)
            )
            notes.append(
                f"Each 1 in the columns {', '.join(behaviors)} is an event; dataset.behaviors "
                "selects among them, and dataset.columns.behavior=none makes every row an event."
            )
    if "time" not in selection.roles and columns["time"] is None:
        times = [index for index in unused if _is_time_column(table, index, keys[index])]
        times = [index for index in times if not table.is_derived(index)] or times
        if (index := _get_only_candidate(table, times, "time")) is not None:
            columns["time"] = _get_choice(table, index)
            notes.append(
                f"Column {columns['time']!r} is read as the time, based on its values; "
                "dataset.columns.time=none ignores it."
            )
    return replace(options, columns=columns, behaviors=behaviors), notes


def check_file_names(paths: Sequence[Path]) -> str | None:
    """For files without behaviors: raise if their names are behaviors, or return a note."""
    note = None
    for column, names in (
        ("dirname", {path.parent.name for path in paths}),
        ("filename", {get_file_stem(path) for path in paths}),
    ):
        # Words with digits are dates, shard numbers or hashes.
        words = {frozenset(re.findall(r"(?<![^\W_])[^\W\d_]+(?![^\W_])", n.lower())) for n in names}
        if len(words) < 2:
            continue
        listed = ", ".join(sorted(names)[:5]) + ", ..." * (len(names) > 5)
        remedy = f"If these are behaviors, set dataset.columns.behavior={column}"
        if len({frozenset(filter(_FLAG_NAME.fullmatch, group)) for group in words}) > 1:
            raise ReadError(
                f"The files have no behavior column, and are named {listed}.",
                parameter="dataset.columns.behavior",
                remedy=f"{remedy}; to merge them, set it to none.",
            )
        note = f"Merged {listed} into one behavior. {remedy}."
    return note


def _find_flag_columns(table: Table, keys: dict[int, str]) -> list[int]:
    """Return the 0/1 columns named after an action. Raise if a name only mentions one."""
    if flags := [i for i in keys if _FLAG_NAME.fullmatch(keys[i]) and is_binary_column(table, i)]:
        return flags
    for index, key in keys.items():
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", table.get_leaf_name(index)) if key else []
        if any(_FLAG_NAME.fullmatch(word.lower()) for word in words) and is_binary_column(
            table, index
        ):
            name = table.columns[index]
            raise ReadError(
                f"column {name!r} holds 0 and 1, and may mark the rows that are events.",
                Location(table.name),
                parameter="dataset.behaviors",
                remedy=f"Set 'dataset.behaviors=[{name}]' to keep the rows with 1, or "
                "dataset.columns.behavior=none to keep every row.",
            )
    return []


def _is_time_column(table: Table, index: int, key: str) -> bool:
    if _ATTRIBUTE_DATE_NAME.search(key) or _ID_NAME.search(key):
        return False
    if table.types[index].startswith(("TIMESTAMP", "DATE")) and not table.types[index].endswith(
        "]"
    ):
        return True
    values = set(table.read_sample(index)) - {"NA", "NULL", "null", "\\N"}
    # An unnamed column of ten-digit numbers may equally hold ids.
    has_numbers = bool(key) and (len(values) > 1 or bool(_TIME_NAME.search(key)))
    miss_count = 0
    for text in values:
        miss_count += not (is_date_text(text) or (has_numbers and is_timestamp_number(text)))
        if miss_count > len(values) // 10:
            return False
    return bool(values)


def _get_only_candidate(table: Table, indices: list[int], role: str) -> int | None:
    if len(indices) > 1:
        raise ReadError(
            f"several columns may be the {role}: {format_columns(table.columns, indices)}.",
            Location(table.name),
            parameter=f"dataset.columns.{role}",
            remedy=f"Set dataset.columns.{role} to a name, an index or none.",
        )
    return indices[0] if indices else None


def _get_choice(table: Table, index: int) -> ColumnChoice:
    name = table.columns[index]
    is_named = table.has_header or table.is_derived(index)
    return name if is_named and re.search(r"[^\W\d]", name) else index
