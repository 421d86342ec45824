import csv
import os
import re
import resource
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pygmbr import PygmbrError
from pygmbr.cli.printing import print_tables
from pygmbr.serving.writers import write_tables

# As in docs/recommending.md.
UNESCAPE_PATTERN = r"^'(?=[' ]*[-=+@\t\r\n])"


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text("'=+-@ \t\r\n\",;1.aé", min_size=1, max_size=5), min_size=1))
@example(["-1+1", "-1\n", "'-1", "=A1", "''=A1", " @x"])
def test_csv_escapes_formulas_reversibly(tmp_path_factory, ids):
    path = tmp_path_factory.getbasetemp() / "formulas.csv"
    path.unlink(missing_ok=True)
    write_tables(iter([pa.table({"user": ids, "via": [[text] for text in ids]})]), path)
    for text, row in zip(ids, read_cells(path), strict=True):
        assert [re.sub(UNESCAPE_PATTERN, "", cell) for cell in row] == [text, text]
        assert row[0].lstrip(" ")[:1] not in set("=+-@\t\r\n") or float(row[0]) <= 0


def test_csv_preserves_plain_ids(tmp_path):
    ids = ["007", "-5", "-1.50", "a-b", "o'hara", "'s", "a@b.c", "é", "1e3", 'a,"b"']
    table = pa.table({"user": ids, "behaviors": [["view", "cart"]] * len(ids)})
    assert write_tables(iter([table[:3], table[3:]]), tmp_path / "a.CSV") == len(ids)
    assert read_cells(tmp_path / "a.CSV") == [[text, "view|cart"] for text in ids]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_failed_write_keeps_earlier_output(visited, tmp_path, name):
    def generate_failing_batches():
        yield visited.recommend()
        raise PygmbrError("stopped")

    write_tables(visited.batches("u1"), tmp_path / name)
    earlier = (tmp_path / name).read_bytes()
    with pytest.raises(PygmbrError, match="stopped"):
        write_tables(generate_failing_batches(), tmp_path / name)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(PygmbrError, match=f"Could not write .*{name}: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
        try:
            write_tables(visited.batches(), tmp_path / name)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_killed_write_leaves_no_temporary_file(visited, tmp_path):
    table, path = visited.recommend(), tmp_path / "recs.csv"

    def generate_until_killed():
        yield table
        os.kill(os.getpid(), signal.SIGKILL)

    if not (child_pid := os.fork()):
        try:
            write_tables(generate_until_killed(), path)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == -signal.SIGKILL
    assert not list(tmp_path.iterdir())

    # A kill during the final copy does leave a file. The next write removes it.
    kept = {f".recs.csv.{os.getppid()}.part", f".other.csv.{child_pid}.part"}
    for name in (*kept, f".recs.csv.{child_pid}.part"):
        (tmp_path / name).touch()
    write_tables(iter([table]), path)
    assert {entry.name for entry in tmp_path.iterdir()} == {*kept, path.name}


def test_empty_output_has_columns(visited, tmp_path):
    write_tables(visited.batches([]), tmp_path / "a.parquet")
    write_tables(visited.batches([]), tmp_path / "a.csv")
    assert pq.read_table(tmp_path / "a.parquet").equals(visited.recommend([]))
    assert (tmp_path / "a.csv").read_text().replace('"', "") == "user,item,rank,score,source\n"


def test_print_escapes_control_characters(capsys):
    print_tables(iter([pa.table({"user": ["a\n\x1b[2J", "b"], "score": [0.5, 2.0]})]))
    assert capsys.readouterr().out.split() == ["user", "score", r"'a\n\x1b[2J'", "0.5", "b", "2"]
