"""The SQL that converts a table's cells, of any type, to ids, labels, numbers and times."""

from typing import Any

import duckdb

from pygmbr.readers.column_names import format_columns
from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.events.columns import ColumnSelection
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.tables import Query, Table
from pygmbr.readers.tables.base import (
    EXACT_INTEGER_LIMITS,
    cast_to_id,
    cast_to_text,
    is_nested_type,
)

_ISO_PATTERN = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?"
_MISSING_NUMBERS = r"('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '\n', '-')"


def check_date_format(database: duckdb.DuckDBPyConnection, date_format: str | None) -> None:
    if date_format is None:
        return
    try:
        database.execute("SELECT try_strptime('', $1)", [date_format]).fetchall()
        is_valid = "%" in date_format
    except duckdb.Error, TypeError:
        is_valid = False
    if not is_valid:
        reason = f"dataset.date_format={date_format} is not a pattern such as '%d/%m/%Y %H:%M'."
        raise ReadError(reason, parameter="dataset.date_format")


def build_query(table: Table, selection: ColumnSelection, options: ReaderOptions) -> Query:
    """Select one column per role and flag. `<name>_text` holds the values that did not convert."""
    indices = selection.roles | {f"flag{n}": i for n, i in enumerate(selection.flags.values())}
    for name, index in indices.items():
        if is_nested_type(table.types[index]):
            parameter = f"dataset.columns.{name}" if name in options.columns else None
            raise ReadError(
                f"column {format_columns(table.columns, [index])} holds lists or records.",
                Location(table.name),
                parameter=parameter,
                remedy=f"Set {parameter} to a dotted path to one field." if parameter else "",
            )
    texts = {name: cast_to_text(f"c{i}", table.types[i]) for name, i in indices.items()}
    fields: dict[str, str] = {}
    parameters: dict[str, Any] = {}
    for name, index in indices.items():
        column_type = table.types[index]
        if name in ("user", "item"):
            fields[name] = cast_to_id(f"c{index}", column_type)
            if column_type in EXACT_INTEGER_LIMITS:
                fields[f"{name}_text"] = f"if({fields[name]} IS NULL, {texts[name]}, NULL)"
        elif name == "behavior":
            fields[name] = texts[name]
        elif name == "rating":
            fields |= _convert_rating(texts[name], table.has_decimal_comma)
        elif name == "time" and column_type.startswith(("TIMESTAMP", "DATE")):
            # `epoch_us` has no overload for nanoseconds with a time zone.
            cast = "::TIMESTAMPTZ" * (column_type == "TIMESTAMPTZ_NS")
            fields[name] = f"epoch_us(c{index}{cast})"
        elif name == "time":
            fields |= _convert_time(texts, options, parameters)
        elif name != "date":
            fields |= _convert_flag(name, texts[name])
    # DuckDB evaluates a lateral alias at each use, so the one used most gets its own SELECT.
    selects = []
    if number := fields.get("time_number"):
        selects.append(f"SELECT *, {number} AS time_number")
        fields["time_number"] = "time_number"
    selects.append("SELECT " + ", ".join(f'{sql} AS "{name}"' for name, sql in fields.items()))
    return Query(tuple(selects), sorted(indices.values()), parameters)


def _convert_flag(name: str, text: str) -> dict[str, str]:
    word = f"lower(trim(coalesce({text}, '')))"
    return {
        name: f"""coalesce(
            nullif(try_cast({text} AS DOUBLE), 'NaN') > 0,
            if({word} IN {_MISSING_NUMBERS}, false, try_cast({word} AS BOOLEAN)))""",
        f"{name}_text": f"if({name} IS NULL, {text}, NULL)",
    }


def _convert_rating(text: str, has_decimal_comma: bool) -> dict[str, str]:
    number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    # `1,234` may be 1234 or 1.234.
    is_ambiguous = rf"regexp_matches({text}, '^\s*-?[1-9]\d?\d?,\d\d\d\s*$')"
    is_valid = f"abs({number}) < 1e38" + ("" if has_decimal_comma else f" AND NOT {is_ambiguous}")
    is_present = f"lower(trim({text})) NOT IN {_MISSING_NUMBERS}"
    return {
        "rating": f"if({is_valid}, {number}, NULL)",
        "rating_text": f"if(rating IS NULL AND {is_present}, {text}, NULL)",
    }


def _convert_time(
    texts: dict[str, str], options: ReaderOptions, parameters: dict[str, Any]
) -> dict[str, str]:
    """Convert `date_format`, numbers and ISO 8601. `TimeCollector` parses the other formats."""
    text = f"trim({texts['time']})"
    if "date" in texts:
        day = f"regexp_replace({texts['date']}, '[ T]00:00:00$', '')"
        text = rf"if(regexp_matches({text}, '^\d\d?:\d\d'), {day} || ' ' || {text}, {text})"
    if options.null_values:  # They may be numbers, such as 0, which would otherwise convert.
        parameters["null_values"] = options.null_values
        text = f"if(list_contains($null_values, {text}), NULL, {text})"
    formatted = "NULL"
    if options.date_format:
        parameters["date_format"] = options.date_format
        formatted = f"epoch_us(try_strptime({text}, $date_format))"
        if not options.is_lenient:
            return {"time": formatted, "time_text": f"if(time IS NULL, {text}, NULL)"}
    number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    # Most numeric times convert as written, which saves trimming them.
    is_plain = "date" not in texts and not options.null_values and not options.date_format
    raw = texts["time"]
    shortcut = "NULL"
    if is_plain:
        has_integer_length = f"strlen({raw}) IN (10, 13) AND NOT contains({raw}, 'E')"
        shortcut = f"if({has_integer_length}, try_cast({raw} AS DOUBLE), NULL)"
    use_format = f"WHEN {formatted} IS NOT NULL THEN " if options.date_format else ""
    return {
        # Nanoseconds have too many digits for a double; a spreadsheet's 1.43E+09 has too few.
        "time_number": f"""coalesce({shortcut}, CASE {use_format and use_format + "NULL"}
            WHEN contains({text}, ':') OR (contains({text}, 'E+') AND length({text}) < 15) THEN NULL
            WHEN strlen({text}) > 17 AND {number} >= 1e17 THEN try_cast({text} AS BIGINT) // 1000
            ELSE {number} END)""",
        "time": rf"""CASE {use_format and use_format + formatted}
            WHEN time_number IS NOT NULL THEN NULL
            WHEN regexp_full_match({text}, '{_ISO_PATTERN}(Z| UTC)?)?')
                THEN epoch_us(try_cast({text} AS TIMESTAMP))
            WHEN regexp_full_match({text}, '{_ISO_PATTERN}([+-]\d\d(:?\d\d)?| \w+/[\w/]+))')
                THEN epoch_us(try_cast({text} AS TIMESTAMPTZ)) END""",
        "time_text": f"if(time_number IS NULL AND time IS NULL, {text}, NULL)",
    }
