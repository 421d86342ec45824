import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pygmbr.errors import PygmbrError
from pygmbr.readers.events import read_events

SESSIONS = [
    {
        "user": 1,
        "events": [
            {"a": {"id": 5}, "ts": 1, "type": "view"},
            {"a": {"id": 6}, "ts": 2, "type": "buy"},
        ],
    },
    {"user": 2, "events": []},
    {"user": 3, "events": [{"a": {"id": 5}, "ts": 3, "type": "view"}]},
]
COLUMNS = {"item": "events.a.id"}


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_lists_are_unnested_in_every_format(write_file, list_rows, tmp_path):
    table = pa.Table.from_pylist(SESSIONS)
    pq.write_table(table, tmp_path / "log.parquet")
    cells = [f"{row['user']}\t{json.dumps(row['events'])}\n" for row in SESSIONS]
    for source in (
        write_file("log.jsonl", format_json_lines(SESSIONS)),
        write_file("log.json", json.dumps(SESSIONS)),
        write_file("log.tsv", "user\tevents\n" + "".join(cells)),
        tmp_path / "log.parquet",
        table.to_pandas(),
    ):
        events = read_events(source, columns=COLUMNS)
        assert list_rows(events) == [
            ("1", "5", "view", 1),
            ("1", "6", "buy", 2),
            ("3", "5", "view", 3),
        ]
        assert events.dropped_rows == {"missing_item": 1}


def test_top_level_columns_take_precedence_over_object_fields(read_log, list_rows):
    rows = [
        {"user": 1, "event": "view", "p": {"sku/id": "a", "event": "x"}},
        {"user": 2, "event": "login", "p": None},
    ]
    events = read_log(format_json_lines(rows), columns={"item": "p.sku/id"})
    assert list_rows(events) == [("1", "a", "view")]


def test_parallel_lists_are_zipped(read_log, list_rows):
    rows = [{"user": 1, "items": ["a", "b"], "ts": [1, 2]}, {"user": 2, "items": "c", "ts": 3}]
    expected = [
        ("1", "a", "interaction", 1),
        ("1", "b", "interaction", 2),
        ("2", "c", "interaction", 3),
    ]
    assert list_rows(read_log(format_json_lines(rows))) == expected


def test_nested_errors_name_line_and_fields(get_error):
    invalid = {"user": 4, "events": [{"a": {"id": 5}, "ts": "soon", "type": "view"}]}
    assert "line 4: cannot read the time" in get_error(
        format_json_lines([*SESSIONS, invalid, *SESSIONS]), columns=COLUMNS
    )
    assert "'events.a.id'" in get_error(format_json_lines(SESSIONS), columns={"item": "events.b"})


def test_partition_keys_are_columns(tmp_path, list_rows):
    for name, day in (("add%20to%20cart", "01"), ("buy", "02")):
        directory = tmp_path / f"event_type={name}" / f"dt=2025-03-{day}"
        directory.mkdir(parents=True)
        pq.write_table(pa.table({"user": [1], "item": [2]}), directory / "part-0.parquet")
    expected = [("1", "2", "add to cart", 1_740_787_200), ("1", "2", "buy", 1_740_873_600)]
    assert list_rows(read_events(tmp_path)) == expected
    assert list_rows(read_events(directory)) == [("1", "2", "buy")]


@pytest.mark.parametrize(("column", "pattern"), [("filename", "{}.csv"), ("dirname", "{}/0.csv")])
def test_path_names_the_behavior(write_file, list_rows, tmp_path, column, pattern):
    for name in ("buys", "views"):
        write_file(pattern.format(name), f"user,item\n1,{name}\n")
    with pytest.raises(PygmbrError, match=f"dataset.columns.behavior={column}"):
        read_events(tmp_path)
    events = read_events(tmp_path, columns={"behavior": column})
    assert list_rows(events) == [("1", "buys", "buys"), ("1", "views", "views")]
    assert read_events(tmp_path, columns={"behavior": "none"}).behaviors == ("interaction",)
