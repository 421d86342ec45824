from pathlib import Path

import pyarrow.parquet as pq
import pytest

from pygmbr import PygmbrError
from pygmbr.serving.spark import compute_partition_count
from pygmbr.serving.spark_output import check_output_directory, get_local_directory
from pygmbr.serving.writers import write_tables
from tests.serving.helpers import ROWS, create_frame

LOG = "user,item,behavior\nu1,i1,buy\n"


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_spark_output(directory, table):
    Path(directory).mkdir()
    Path(directory, "_PYGMBR").touch()
    pq.write_table(table, Path(directory, "part-00000-1a2b-3c4d-c000.snappy.parquet"))


@pytest.fixture
def run_command(run_command, visited, monkeypatch):
    """The command, among logs, links and earlier outputs. Starting Spark fails the test."""
    monkeypatch.setattr("pygmbr.serving.spark_session.open_spark_session", pytest.fail)
    for name in ("logs/today.csv", "logs/2026/old.csv", "archive/first.csv", "training.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(LOG)
    pq.write_table(create_frame(ROWS), "training.parquet")
    Path("notes.csv").write_bytes(b"\xff\xfe\x00")
    Path("symlink.csv").symlink_to("training.csv")
    Path("hardlink.csv").hardlink_to("training.csv")
    Path("alias").symlink_to("logs")
    Path("logs/linked").symlink_to("../archive")
    write_tables(visited.batches("u1"), Path("earlier.parquet"))
    create_spark_output("earlier", visited.recommend("u1"))
    return run_command


@pytest.mark.parametrize(
    "options",
    [
        {"events": "logs/*.csv", "output": "logs/today.csv"},
        {"events": "logs/*.csv", "output": "logs/new.csv"},
        {"events": "logs/**/*.csv", "output": "logs/2027/01/new.csv"},
        {"events": "logs/*", "output": "logs/recs/new.parquet"},
        {"events": "alias/*.csv", "output": "archive/../logs/new.csv"},
        {"events": "logs/*.csv", "output": "alias/new.csv"},
        {"events": "logs", "output": "logs/2026/new.parquet"},
        {"events": "logs", "output": "archive/new.csv"},
        {"output": "training.csv"},
        {"output": "training.parquet"},
        {"output": "symlink.csv"},
        {"output": "hardlink.csv"},
        {"output": "notes.csv"},
        {"users": "earlier.parquet", "output": "./earlier.parquet"},
        {"engine": "spark", "output": "logs"},
        {"engine": "spark", "output": "training.parquet"},
        {"engine": "spark", "events": "logs", "output": "logs/recs"},
        {"engine": "spark", "events": "logs/**/*.parquet", "output": "logs/recs"},
        {"engine": "spark", "deny": "earlier", "output": "earlier"},
        {"engine": "spark", "events": "earlier/part-00000*", "output": "earlier"},
    ],
    ids=str,
)
def test_unsafe_output_raises_and_changes_nothing(run_command, tmp_path, options):
    before = read_tree(tmp_path)
    with pytest.raises(PygmbrError, match=r"not an earlier output|overlaps the input"):
        run_command(**options)
    assert read_tree(tmp_path) == before


def test_model_files_are_not_replaced(run_command):
    for path in Path("model").glob("*.parquet"):
        with pytest.raises(PygmbrError, match="not an earlier output"):
            run_command(output=str(path))


@pytest.mark.parametrize("output", ["recs.csv", "logs/recs.parquet", "logs/2026/recs.csv"])
def test_output_outside_glob_is_written_and_replaced(run_command, output):
    Path(output).touch()
    sizes = []
    for k in (5, 1):
        run_command(events="logs/*.csv", output=output, k=k)
        sizes.append(Path(output).stat().st_size)
    assert sizes[0] > sizes[1] > 0


def test_log_created_during_ranking_is_not_replaced(visited, tmp_path):
    def generate_batches():
        yield visited.recommend()
        (tmp_path / "today.csv").write_text(LOG)

    with pytest.raises(PygmbrError, match="not an earlier output"):
        write_tables(generate_batches(), tmp_path / "today.csv")
    assert read_tree(tmp_path) == {tmp_path / "today.csv": LOG.encode()}


def test_spark_output_with_appended_data_is_not_replaced(visited, tmp_path):
    create_spark_output(tmp_path / "recs", visited.recommend())
    check_output_directory(f"{tmp_path}/recs")
    pq.write_table(create_frame(ROWS), tmp_path / "recs/part-00000-5e6f-7a8b-c000.snappy.parquet")
    for output in (f"{tmp_path}/recs", f"file://{tmp_path}/recs"):
        with pytest.raises(PygmbrError, match="not an earlier output"):
            check_output_directory(output)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        *[(uri, None) for uri in ("dbfs:/recs", "hdfs:/recs", "hdfs:///recs", "s3a://bucket/recs")],
        *[(uri, Path("/recs")) for uri in ("file:/recs", "file:///recs", "/recs")],
        ("recs/10:30/x", Path("recs/10:30/x")),
    ],
)
def test_distinguishes_uris_from_local_paths(output, expected):
    assert get_local_directory(output) == expected


@pytest.mark.parametrize(
    ("master", "parallelism", "user_count", "expected"),
    [
        ("yarn", 2, 10**6, 200),
        ("local-cluster[2,1,1024]", 2, 5001, 11),
        ("yarn", 640, 10**6, 640),
        ("yarn", 2, 0, 2),
        ("local[2]", 2, 10**6, 2),
    ],
)
def test_partition_count_does_not_wait_for_executors(master, parallelism, user_count, expected):
    assert compute_partition_count(master, parallelism, user_count) == expected
