"""Filters select the rows that SQLite selects for the same WHERE clause."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pygmbr.data.filter_syntax import FilterError
from pygmbr.data.item_filter import compute_filter_mask
from pygmbr.data.items import ItemAttributes

ROWS = [
    ("a", "sofa", 499.5, 3),
    ("b", "sofa", 500.0, None),
    ("c", "Sofa bed", None, 0),
    ("d", None, 12.0, -1),
    ("e", "kid's 100%", 0.0, 3),
    ("f", "café\nbar", -2.5, 12),
]
TEXT = pa.large_string()
ATTRIBUTES = ItemAttributes.from_arrow(
    pa.table(
        {
            "item": [row[0] for row in ROWS],
            "category": pa.array([row[1] for row in ROWS], TEXT),
            "price": [row[2] for row in ROWS],
            "stock": [row[3] for row in ROWS],
            "on sale": [True, False, None, True, False, False],
            "tags": pa.array([["x", "y"], ["y"], None, [], ["z"], ["x"]], pa.large_list(TEXT)),
            "added": [datetime(2024, 1, day, 12, tzinfo=UTC) for day in range(1, 7)],
            "year": pa.array(["1995", "980", "unknown", None, "2001", "1995"], TEXT),
            "size": pa.array(["1,299", "10", "9", "S", "007", "7"], TEXT),
            "empty": pa.array([None] * 6, TEXT),
        }
    )
)

NUMBERS = st.sampled_from(["0", "3", "-1", "12", "499.5", "5e2", ".5"])
TEXTS = st.sampled_from(["'sofa'", "'Sofa bed'", "'kid''s 100%'", "''", "'a'"])
NEGATIONS = st.sampled_from(["", "not"])
NUMBER_COLUMNS = st.sampled_from(["price", "STOCK", '"price"'])
TEXT_COLUMNS = st.sampled_from(["category", "item"])
PATTERNS = st.sampled_from(["'sofa%'", "'%ofa'", "'_ofa%'", "'%'", "'caf_%bar'", "'.*'", "'%''%'"])


def format_strategies(template, *strategies):
    return st.builds(template.format, *strategies)


PREDICATES = st.one_of(
    format_strategies(
        "{} {} {}",
        NUMBER_COLUMNS,
        st.sampled_from(["=", "==", "!=", "<>", "<", "<=", ">", ">="]),
        NUMBERS,
    ),
    format_strategies("{} {} {}", TEXT_COLUMNS, st.sampled_from(["=", "!="]), TEXTS),
    format_strategies("{} {} between {} and {}", NUMBER_COLUMNS, NEGATIONS, NUMBERS, NUMBERS),
    format_strategies("{} {} in ({}, {})", NUMBER_COLUMNS, NEGATIONS, NUMBERS, NUMBERS),
    format_strategies("{} {} IN ({},{})", TEXT_COLUMNS, NEGATIONS, TEXTS, TEXTS),
    format_strategies("{} {} like {}", TEXT_COLUMNS, NEGATIONS, PATTERNS),
    format_strategies("{} is {} null", NUMBER_COLUMNS | TEXT_COLUMNS, NEGATIONS),
)
EXPRESSIONS = st.recursive(
    PREDICATES,
    lambda inner: st.one_of(
        format_strategies("{} and {}", inner, inner),
        format_strategies("{} OR {}", inner, inner),
        format_strategies("{} ({})", NEGATIONS, inner),
    ),
    max_leaves=6,
)


def select_items(expression):
    mask = compute_filter_mask(expression, ATTRIBUTES)
    return "".join(ATTRIBUTES.items.ids.filter(mask).to_pylist())


@given(EXPRESSIONS)
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
def test_matches_sqlite(expression):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA case_sensitive_like = true")
        database.execute("CREATE TABLE items (item, category, price, stock)")
        database.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", ROWS)
        rows = database.execute(f"SELECT item FROM items WHERE {expression}").fetchall()
    assert select_items(expression) == "".join(item for (item,) in rows)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (" ", "abcdef"),
        ("category ilike 'SOFA%'", "abc"),
        (r"category like '%\%'", "e"),
        ("On_Sale", "ad"),
        ('not "on sale" and "on sale" = false', "bef"),
        ("tags = 'x'", "af"),
        ("tags not in ('x', 'z')", "b"),
        ("tags is null", "cd"),
        ("added < '2024-01-03'", "ab"),
        ("added = '2024-01-03 14:00+02:00'", "c"),
        ("stock = '3'", "ae"),
        ("stock like '1%'", "f"),
        ("size = 007", "e"),
        ("year > 1000", "aef"),
        ("not year > 1000", "b"),
        ("empty < 3 or empty is not null", ""),
        ("category = 'x''; drop table items; --'", ""),
    ],
)
def test_selects_expected_items(expression, expected):
    assert select_items(expression) == expected


@pytest.mark.parametrize(
    ("expression", "position", "message"),
    [
        ("prize < 5", 1, "'prize'. Did you mean 'price'"),
        ("price <", 8, "found the end"),
        ("category = sofa", 12, "text in single quotes"),
        ("category = 'sofa", 12, "not closed"),
        ("price = null", 9, "is null"),
        ("price < 'cheap'", 9, "column 'price'.*holds numbers"),
        ("price < 'nan'", 9, "column 'price'"),
        ("added < 'May'", 9, "column 'added'.*holds times"),
        ("size < 500", 1, "column 'size' holds text, such as '1,299'"),
        ("category", 1, "holds text"),
        ("price < 5; drop table items", 10, "found ';'"),
        ("item in (select 1)", 10, "found 'select'"),
        ("read_text('items.csv') = 'a'", 10, "found '\\('"),
        ("price < 5 -- comment", 11, "found '-'"),
        ("category = '\ud800'", 13, "Unicode"),
        (f"item = '{'a' * 5000}'", 4097, "limit of 4,096"),
        ("(" * 100, 17, "limit of 16"),
        ("stock=1 or " * 40, 353, "limit of 32"),
        (f"item like '{'%a' * 51}'", 11, "limit of 100"),
        ("item like '%a_________'", 11, "wildcards _ .* limit of 8"),
        ("item like 'a' or " * 9, 147, "patterns than the limit of 8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_invalid_filter_names_position(expression, position, message):
    with pytest.raises(FilterError, match=f"position {position}: .*{message}") as raised:
        select_items(expression)
    assert raised.value.position == position


COLUMNS = st.sampled_from([f'"{name}"' for name in ATTRIBUTES.table.column_names])
OPERATORS = st.sampled_from(["=", "<", "like", "ilike"])
LITERALS = NUMBERS | format_strategies("'{}'", st.text()) | st.sampled_from(["true", "9" * 400])


@given(st.text() | format_strategies("{} {} {}", COLUMNS, OPERATORS, LITERALS))
@example("added < '0001-01-01 00:00+02:00'")
@example("item like '\\'")
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
def test_any_text_gives_mask_or_filter_error(expression):
    try:
        assert compute_filter_mask(expression, ATTRIBUTES).shape == (len(ROWS),)
    except FilterError as error:
        assert 1 <= error.position <= len(expression) + 1
