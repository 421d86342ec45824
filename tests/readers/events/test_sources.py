import csv
import gzip
import json
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pygmbr.errors import PygmbrError
from pygmbr.readers.events import read_events
from pygmbr.readers.events.options import DEFAULT_NULL_VALUES
from pygmbr.readers.ids import normalize_id
from pygmbr.readers.tables import base

NAMES = ["user", "item", "behavior", "time"]
texts = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8)
tricky = st.sampled_from(["007", "7", "1e3", "1.10", "=1+1", "#1", "a,b", 'a"b'])
ids = (texts | tricky | st.uuids().map(str) | st.integers(0, 10**25).map(str)).filter(
    lambda text: text == text.strip() == normalize_id(text) and text not in DEFAULT_NULL_VALUES
)
logs = st.lists(
    st.tuples(ids, ids, st.sampled_from(["view", "buy"]), st.integers(10**9, 18 * 10**8)),
    min_size=1,
    max_size=8,
)


def write_all_formats(directory, log):
    arrow = pa.table(list(zip(*log, strict=True)), names=NAMES)
    pq.write_table(arrow, directory / "log.parquet")
    lines = "".join(json.dumps(row) + "\n" for row in arrow.to_pylist())
    (directory / "log.json.gz").write_bytes(gzip.compress(lines.encode()))
    with (directory / "log.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([NAMES, *log])
    return [*directory.iterdir(), arrow.to_pandas(), pl.from_arrow(arrow)]


@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(logs, st.randoms())
def test_ids_are_independent_of_format_and_row_order(tmp_path_factory, list_rows, log, random):
    reference = read_events(pa.table(list(zip(*log, strict=True)), names=NAMES))
    assert list_rows(reference) == log
    random.shuffle(log)
    for source in write_all_formats(tmp_path_factory.mktemp("log"), log):
        events = read_events(source)
        assert list_rows(events) == log
        assert events.users.ids == reference.users.ids
        assert events.items.ids == reference.items.ids
        assert events.behaviors == reference.behaviors


@pytest.mark.parametrize("name", ["a b é.csv", "[1].csv", "*.csv", "it's.csv", "user=9/x.csv"])
def test_existing_path_is_not_a_glob(tmp_path, list_rows, name):
    (tmp_path / "1.csv").write_text("user,item\nwrong,file\n")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("user,item\n1,2\n")
    assert list_rows(read_events(str(tmp_path / name))) == [("1", "2", "interaction")]


def test_daily_files_may_differ_in_order_and_format(tmp_path, list_rows):
    days = [tmp_path / f"shard={day}" for day in range(5)]
    for day in days:
        day.mkdir()
    (days[0] / "part.csv").write_text("user,item\n1,2\n")
    (days[1] / "part.csv").write_text("Item ID;User ID\n4;3\n")
    (days[2] / "part.csv").write_text("")
    (days[3] / "part.csv").write_text("user,item\n")
    pq.write_table(pa.table({"item": [6], "user": [5]}), days[4] / "part.parquet")
    (days[4] / "_SUCCESS").write_text("done")
    for source in (tmp_path, tmp_path / "*" / "*", tmp_path / "shard=*"):
        assert [row[:2] for row in list_rows(read_events(source))] == [
            ("1", "2"),
            ("3", "4"),
            ("5", "6"),
        ]
    (days[3] / "part.csv").write_text("user,item\n7,8\n7\n")
    with pytest.raises(PygmbrError, match=r"shard=3.part.csv, line 3"):
        read_events(tmp_path)
    (days[3] / "part.csv").write_text("user,item,time\n7,8,9\n")
    with pytest.raises(PygmbrError, match="has a time column"):
        read_events(tmp_path)


def test_json_numbers_are_ids(read_log, list_rows):
    text = '\ufeff{"user":12345678901234567890123,"item":5.0}\r\n\n{"item":"007","user":-1}\n'
    assert [row[:2] for row in list_rows(read_log(text))] == [
        ("12345678901234567890123", "5"),
        ("-1", "007"),
    ]


def test_json_array_is_read(read_log, list_rows):
    assert list_rows(read_log(json.dumps([{"user": 1, "item": 2}], indent=1))) == [
        ("1", "2", "interaction")
    ]


def test_json_array_on_one_long_line_is_read(read_log):
    text = json.dumps([{"user": n, "item": 2, "text": "x" * 1000} for n in range(2100)])
    assert len(read_log(text)) == 2100


@pytest.mark.parametrize(
    "line",
    [
        '{"user":1,"it',
        '{"user":1.10,"item":1}',
        '{"user":[1],"item":1}',
        "[1, 2]",
    ],
)
def test_malformed_json_line_raises_or_is_skipped(read_log, get_error, line):
    text = '{"user":1,"item":2}\n\n{"user":1,"item":3}\n' + line
    assert "line 4:" in get_error(text)
    events = read_log(text + '\n{"user":2,"item":3}', on_bad_rows="skip")
    assert (len(events), events.dropped_rows) == (3, {"malformed": 1})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**63 - 1, 1], ["9223372036854775807", "1"]),
        ([17.0, 2.0**53 - 1], ["17", "9007199254740991"]),
        ([2**70, "007"], [str(2**70), "007"]),
        ([uuid.UUID(int=1)] * 2, [str(uuid.UUID(int=1))] * 2),
        (pd.Categorical(["b", "a"], categories=["a", "b", "c"]), ["b", "a"]),
    ],
)
def test_frame_ids_of_any_type_become_text(list_rows, values, expected):
    events = read_events(
        pd.DataFrame({"user": values, "item": [1, 2], "x": [{}, 1], "y": np.float16(1)})
    )
    assert [row[0] for row in list_rows(events)] == expected
    assert len(events.users) == len(set(expected))


@pytest.mark.parametrize("values", [[1.0, 2.0**53], [1.0, 1.5], np.float32([1, 2**24])])
def test_inexact_float_ids_raise(values):
    with pytest.raises(PygmbrError, match="lost digits"):
        read_events(pd.DataFrame({"user": values, "item": [1, 2]}))


def test_empty_frame_rows_keep_row_indices():
    frame = pd.DataFrame({"user": [1, None, 2, 2.5], "item": [1, None, 2, 3]})
    assert len(read_events(frame[:3])) == 2
    with pytest.raises(PygmbrError, match="row index 3: the user '2"):
        read_events(frame)


def test_error_in_later_batch_is_located(monkeypatch):
    monkeypatch.setattr(base, "BATCH_ROWS", 1000)
    user = np.arange(5000, dtype=float)
    user[1500] = 0.5
    with pytest.raises(PygmbrError, match="row index 1500:"):
        read_events(pa.table({"user": user, "item": np.zeros(len(user))}))


def test_pandas_index_and_lazy_frame_are_read(list_rows):
    data, expected = {"user": [1], "item": [2]}, [("1", "2", "interaction")]
    assert list_rows(read_events(pd.DataFrame(data).set_index("user"))) == expected
    assert list_rows(read_events(pl.LazyFrame(data))) == expected


def test_invalid_source_raises(tmp_path, get_error):
    assert "no events" in get_error("")
    assert "no events" in get_error("user,item\n")
    assert "spreadsheet" in get_error(b"PK\x03\x04")
    assert "Cannot read" in get_error(b"PAR1 cut off")
    for source, cause in [
        (tmp_path / "x*", "No file"),
        ([1], "from a list"),
        (None, "dataset.path"),
    ]:
        with pytest.raises(PygmbrError, match=cause):
            read_events(source)


def test_reading_does_not_import_torch():
    code = "import sys, pygmbr.readers.events; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
