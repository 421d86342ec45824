"""Assigning a table's columns to roles, by option or by standard name."""

from dataclasses import dataclass, field, replace

from pygmbr.data.events import normalize_behavior_name
from pygmbr.readers.column_names import (
    IGNORE,
    ROLES,
    ColumnChoice,
    format_columns,
    match_columns,
    match_name,
    normalize_column_name,
)
from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.ids import count_known_ids
from pygmbr.readers.limits import MAX_COLUMNS
from pygmbr.readers.tables import Table

_BINARY_VALUES = {"0", "1", "-1", "0.0", "1.0", "-1.0", "true", "false", "yes", "no"}


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read.

    Attributes:
        roles: each role's column index. `date` is a column of days for a time-of-day column.
        flags: the index of each behavior's 0/1 column.
    """

    roles: dict[str, int]
    flags: dict[str, int] = field(default_factory=dict)

    @property
    def has_behaviors(self) -> bool:
        return bool(self.flags or self.roles.keys() & {"behavior", "rating"})

    def list_unused(self, table: Table) -> list[int]:
        used = {*self.roles.values(), *self.flags.values()}
        return [index for index in range(len(table.columns)) if index not in used]


def select_columns(table: Table, options: ReaderOptions) -> ColumnSelection:
    if len(table.columns) > MAX_COLUMNS:
        raise ReadError(f"more columns than the limit of {MAX_COLUMNS:,}.", Location(table.name))
    if options.is_lenient:
        options = _adapt_options(table, options)
    columns, names = options.columns, _get_names(table)
    flags = _match_flags(table, options)
    roles: dict[str, int] = {}
    for role in sorted(ROLES, key=lambda role: columns[role] is None):
        choice = columns[role]
        is_superseded = role in ("behavior", "rating") and bool(flags)
        is_superseded |= role == "rating" and "behavior" in roles and not options.thresholds
        if choice == IGNORE or (choice is None and is_superseded):
            continue
        is_required = role in ("user", "item")
        is_required |= role == "rating" and bool(options.thresholds) and not options.is_lenient
        index = _match_role(table, role, choice, {*roles.values(), *flags.values()})
        if index is not None:
            roles[role] = index
        elif choice is not None or is_required:
            raise _create_missing_column_error(table, role, choice)
    if "behavior" in roles and "rating" in roles and not options.thresholds:
        if columns["behavior"] is not None:
            raise ReadError(
                "Both a rating column and a behavior column are selected.",
                parameter="dataset.thresholds",
                remedy="Set dataset.thresholds to derive behaviors from the ratings, or set "
                "dataset.columns.rating or dataset.columns.behavior to none.",
            )
        del roles["behavior"]  # The rating was requested explicitly.
    keys = [normalize_column_name(name) for name in names]
    dates = [index for index, key in enumerate(keys) if key in ("date", "eventdate", "day")]
    may_be_clock = "time" in roles and keys[roles["time"]] in ("time", "eventtime")
    if may_be_clock and dates and dates[0] not in roles.values():
        roles["date"] = dates[0]
    return ColumnSelection(roles, flags)


def is_binary_column(table: Table, index: int) -> bool:
    values = {text.lower() for text in table.read_sample(index)}
    return bool(values) and values <= _BINARY_VALUES


def describe_unused_columns(
    table: Table, selection: ColumnSelection, options: ReaderOptions
) -> str | None:
    names = _get_names(table)
    unused = [
        index
        for index in selection.list_unused(table)
        if not table.is_derived(index)
        and (names[index].strip() or not table.has_header)
        and not any(names[i].startswith(f"{names[index]}.") for i in selection.roles.values())
    ]
    if not unused:
        return None
    absent = [
        role
        for role in (("time",) if selection.has_behaviors else ("behavior", "rating", "time"))
        if role not in selection.roles and options.columns[role] is None and not options.is_lenient
    ]
    listed = format_columns(names, unused) if table.has_header else f"indices {unused}"
    parameters = " or ".join(f"dataset.columns.{role}" for role in absent)
    remedy = f" If one holds the {' or '.join(absent)}, set {parameters}." if absent else ""
    if "behavior" in absent:
        remedy += " List 0/1 columns in dataset.behaviors to keep only their positive rows."
    return f"Columns not used: {listed}.{remedy}"


def _get_names(table: Table) -> list[str]:
    return [
        name if table.has_header or table.is_derived(index) else ""
        for index, name in enumerate(table.columns)
    ]


def _match_flags(table: Table, options: ReaderOptions) -> dict[str, int]:
    """Return the column of each requested behavior, if behaviors are 0/1 columns."""
    if options.thresholds or options.columns["rating"] not in (None, IGNORE):
        return {}
    if options.columns["behavior"] not in (None, IGNORE):
        return {}
    names = _get_names(table)
    matches = {name: match_name(names, name) for name in options.behaviors or ()}
    flags = {name: indices[0] for name, indices in matches.items() if indices}
    if not flags:
        return {}
    open_roles = [role for role in ("behavior", "rating") if options.columns[role] is None]
    if any(match_columns(role, names) for role in open_roles):
        # A behavior such as `purchase` may also name a column of amounts.
        is_complete = len(flags) == len(matches)
        is_binary = is_complete and all(is_binary_column(table, i) for i in flags.values())
        return flags if is_binary else {}
    if len(flags) < len(matches) and not options.is_lenient:
        name = next(name for name in matches if name not in flags)
        raise ReadError(
            f"dataset.behaviors names 0/1 columns, but there is no column {name!r}. "
            f"The columns are {format_columns(names, range(len(names)))}.",
            Location(table.name),
            parameter="dataset.behaviors",
        )
    return flags


def _match_role(table: Table, role: str, choice: ColumnChoice, taken: set[int]) -> int | None:
    names, parameter = _get_names(table), f"dataset.columns.{role}"
    if choice is not None:
        indices = match_columns(role, names, choice)
    else:
        own, derived = [""] * len(names), [""] * len(names)
        for index in set(range(len(names))) - taken:
            if table.is_derived(index):
                derived[index] = table.get_leaf_name(index)
            else:
                own[index] = names[index]
        indices, derived_indices = match_columns(role, own), match_columns(role, derived)
        if not indices:
            indices = derived_indices
        elif role == "time":  # A session's time and each event's time are both plausible.
            indices += [index for index in derived_indices if table.is_list_element(index)]
    if len(indices) > 1:
        raise ReadError(
            f"several columns may be the {role}: {format_columns(names, indices)}.",
            Location(table.name),
            parameter=parameter,
            remedy=f"Set {parameter} to a name or an index.",
        )
    if indices and indices[0] in taken:
        reason = f"column {choice!r} is selected as the {role} but has another role."
        remedy = f"Check {parameter}."
        raise ReadError(reason, Location(table.name), parameter=parameter, remedy=remedy)
    return indices[0] if indices else None


def _adapt_options(table: Table, options: ReaderOptions) -> ReaderOptions:
    """Discard the stored column choices that do not fit this table."""
    names = _get_names(table)
    columns = {
        role: choice if choice == IGNORE or match_columns(role, names, choice) else None
        for role, choice in options.columns.items()
    }
    if columns["behavior"] in ("filename", "dirname") and match_columns("behavior", names):
        columns["behavior"] = None
    # Indices fit a table with its columns in any order, so standard names compete with them.
    by_name: dict[str, ColumnChoice] = {
        role: None if isinstance(choice, int) else choice for role, choice in columns.items()
    }

    def count_matches(mapping: dict[str, ColumnChoice]) -> int:
        count = 0
        for role, vocabulary in (options.model_ids or {}).items():
            if len(indices := match_columns(role, names, mapping[role])) != 1:
                return -1
            count += count_known_ids(table.read_sample(indices[0]), vocabulary)
        return count

    if by_name == columns or count_matches(by_name) < max(0, count_matches(columns)):
        return replace(options, columns=columns)
    if any(
        match_columns(role, names, by_name[role]) != [columns[role]] for role in ("user", "item")
    ):
        return replace(options, columns=by_name)
    # The ids are in place, so the other indices hold unless the column shows otherwise.
    standard = {index for role in ROLES for index in match_columns(role, names)}
    for role, choice in columns.items():
        if isinstance(choice, int) and match_columns(role, names):
            labels = set(map(normalize_behavior_name, table.read_sample(choice)))
            if choice in standard or (
                role == "behavior" and labels.isdisjoint(options.behaviors or ())
            ):
                columns[role] = None
    return replace(options, columns=columns)


def _create_missing_column_error(table: Table, role: str, choice: ColumnChoice) -> ReadError:
    missing = f"no {role} column" if choice is None else f"no column {choice!r}"
    listed = format_columns(table.columns, range(len(table.columns)))
    parameter = f"dataset.columns.{role}"
    if table.has_header:
        reason = f"found {missing}. The columns are {listed}."
        remedy = f"Set {parameter} to a name, a dotted path into nested data, or a 0-based index."
    else:
        reason = f"found no header and {missing}. The first row is {listed}."
        remedy = f"Set {parameter} to a 0-based index."
    return ReadError(reason, Location(table.name), parameter=parameter, remedy=remedy)
