"""Header and title detection for every text table: event logs, pair files and id lists.

DuckDB's sniffer can take the first event for a header, or the rows above a short one for a title,
and would drop them silently.
"""

import re
from collections.abc import Mapping

from pygmbr.readers.column_names import (
    IGNORE,
    ColumnChoice,
    is_standard_name,
    match_columns,
    match_name,
)

MAX_TITLE_ROWS = 50

type Row = list[str]


def find_named_row(rows: list[Row], required: Mapping[str, ColumnChoice]) -> int | None:
    """Return the index of the row that names every required role, unless data precedes it."""
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if all(_has_column_name(row, role, choice) for role, choice in required.items()):
            above = (other for other in rows[:index] if len(other) == len(row))
            filled_count = max(map(_count_filled_cells, above), default=0)
            return index if filled_count < min(len(row), 3) else None
    return None


def count_title_rows(rows: list[Row], width: int) -> int:
    """Return the number of leading rows that are neither a full row nor a truncated one."""

    def classify_cell(cell: str) -> list[bool]:
        return [bool(re.search(pattern, cell.strip())) for pattern in (r"[^\W\d]", r"\d", r"\W")]

    is_full = (len(row) == width and _count_filled_cells(row) > 1 for row in rows)
    first_full = next((index for index, full in enumerate(is_full) if full), 0)
    data_classes = [classify_cell(row[0]) for row in rows[first_full + 1 :] or rows[first_full:]]
    for index, row in enumerate(rows[:first_full]):
        classes = classify_cell(row[0])
        if classes in data_classes or not classes[0]:
            return index
    return first_full


def infer_header(
    rows: list[Row], columns: Mapping[str, ColumnChoice], default: bool | None = None
) -> bool | None:
    """Return whether the first row is a header, by comparing it with the rows below.

    The result is `default` if no cell gives evidence, and None if the cells disagree.
    """
    first, *body = rows
    names = (choice for choice in columns.values() if isinstance(choice, str) and choice != IGNORE)
    if any(match_name(first, name) for name in names):
        return True
    if len(first) > 2 and first == [str(index) for index in range(len(first))]:
        return None  # pandas writes this header for unnamed columns.
    has_name = has_value = False
    for index, cell in enumerate(map(str.strip, first)):
        if not cell:
            continue
        below = [text for row in body if len(row) > index and (text := row[index].strip())]
        has_digit = [re.search(r"\d", text) is not None for text in (cell, *below)]
        if (
            not re.search(r"[^\W\d]", cell)
            or re.sub(r"\d+", "0", cell) in {re.sub(r"\d+", "0", text) for text in below}
            or (all(has_digit) and {len(text) for text in below} == {len(cell)} and len(cell) > 7)
        ):
            has_value = True
        elif is_standard_name(cell) or (
            below and (all(map(str.isdigit, below)) or (all(has_digit[1:]) and not has_digit[0]))
        ):
            has_name = True
    if has_name != has_value:
        return has_name
    return None if has_name else default


def _has_column_name(row: Row, role: str, choice: ColumnChoice) -> bool:
    if isinstance(choice, int):  # In `17,user,5,item` the words are values.
        return choice < len(row) and is_standard_name(row[choice])
    return bool(match_columns(role, row, choice))


def _count_filled_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
