"""The run command."""

import os
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import yaml

import pygmbr
from pygmbr.data.demo import events_table
from pygmbr.data.events import Part
from pygmbr.defaults import list_choices
from pygmbr.training.options import TrainerOptions
from tests.loopback import publish_dataset, serve_files
from tests.runs.commands import SMALL_DEMO, read_json, run_command

ROOT = Path(__file__).parents[2]
SMALL_RUN = [*SMALL_DEMO, "trainer.max_epochs=2"]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYGMBR_DATA", str(tmp_path / "data"))


def test_metrics_match_stored_lists(capsys):
    run_command(*SMALL_RUN, "output_dir=out")
    metrics, printed = read_json("out", "metrics"), capsys.readouterr().out
    assert all(word in printed for word in ("enerated", "bcipm", "popularity", "visited"))
    assert metrics["epochs"] == 2
    seconds = metrics["seconds"]
    parts = [seconds.pop(name) for name in ("baselines", "validation", "test")]
    assert set(seconds) == {"load", "train", "evaluate", "save"}
    assert seconds["evaluate"] == pytest.approx(sum(parts))
    test = pygmbr.load_dataset("demo", users=60, items=40).get_held_out(Part.TEST)
    ids = test.users.ids.take(test.user).to_pylist(), test.items.ids.take(test.item).to_pylist()
    expected_items = dict(zip(*ids, strict=True))
    lists = pq.read_table("out/test_top_k.parquet").to_pylist()
    ranks = [row["rank"] for row in lists if expected_items[row["user"]] == row["item"]]
    assert {row["user"] for row in lists} == set(expected_items) and metrics["data"]["test"] == len(
        expected_items
    )
    assert metrics["test"]["hr@10"] == pytest.approx(
        sum(r <= 10 for r in ranks) / len(expected_items)
    )
    assert metrics["test"]["mrr@50"] == pytest.approx(
        sum(1 / r for r in ranks) / len(expected_items)
    )


def test_runs_on_downloaded_dataset():
    with serve_files() as server:
        run_command(
            "model=bcipm", "dataset=yelp", "trainer.max_epochs=1", *publish_dataset(server, "yelp")
        )
    (directory,) = Path("outputs").glob("*/*")
    assert list(read_json(directory, "metrics")["data"]["train"]) == [
        "tip",
        "dislike",
        "neutral",
        "like",
    ]


def test_special_characters_in_paths_and_whole_log_fit(capsys):
    table = events_table(pygmbr.generate_events(users=30, items=20))
    path = Path("dt=2027/café [1] ${x}.csv")
    path.parent.mkdir()
    pyarrow.csv.write_csv(table, path)
    options = "dataset.strengths={view:1, buy:5}", "output_dir=run=é"
    run_command(
        "model=visited", "dataset=file", f"dataset.path={path}", "dataset.target=Buy", *options
    )
    assert (
        "noise" in capsys.readouterr().out and read_json("run=é", "metrics")["protocol"] == "refit"
    )
    lists = pygmbr.load("run=é/model").recommend(k=20).to_pylist()
    bought = {(r["user_id"], r["item_id"]) for r in table.to_pylist() if r["event_type"] == "buy"}
    assert lists and not bought & {(row["user"], row["item"]) for row in lists}


def test_dropped_rows_are_stored_and_printed(capsys):
    pyarrow.csv.write_csv(events_table(pygmbr.generate_events(users=30, items=20)), "log.csv")
    lines = Path("log.csv").read_text().splitlines()
    guest_rows = ["," + line.partition(",")[2] for line in lines[1:8]]
    Path("log.csv").write_text("\n".join([*lines, *guest_rows, ""]))
    run_command("model=visited", "dataset=file", "dataset.path=log.csv", "output_dir=out")
    assert read_json("out", "metrics")["data"]["dropped_rows"] == {"missing_user": 7}
    assert " 7 rows" in capsys.readouterr().out


def test_finished_run_is_skipped_and_not_overwritten(capsys):
    run_command(*SMALL_RUN, "output_dir=out")
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    run_command(*SMALL_RUN, "output_dir=out", "trainer.progress=false")
    assert "already finished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"holds a run with model\.beta=0\.\d+, not 0\.9"):
        run_command(*SMALL_RUN, "output_dir=out", "model.beta=0.9")
    assert before == {path: path.read_bytes() for path in Path("out").rglob("*.*")}


def test_multirun_writes_one_directory_per_trial():
    grid = "model.beta=0.1,0.3", "model.gamma=1e-3,1e-4", "trainer.lr=1e-3,3e-3"
    run_command("-m", *SMALL_DEMO, "trainer.max_epochs=1", *grid, "hydra.sweep.dir=sweep")
    directories = [path.parent for path in Path("sweep").glob("*/metrics.json")]
    options = [read_json(directory, "config")["options"] for directory in directories]
    assert (
        len({(o["model"]["beta"], o["model"]["gamma"], o["trainer"]["lr"]) for o in options}) == 8
    )


def test_killed_run_resumes_to_same_lists():
    arguments = [*SMALL_DEMO, "trainer.max_epochs=6", "trainer.batch_size=64"]
    command = [sys.executable, "-m", "pygmbr.run", *arguments, "trainer.checkpoint_seconds=0"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen([*command, "output_dir=killed"], env=environment) as process:
        while not list(Path("killed").glob("checkpoints/*.pt")) and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not Path("killed/metrics.json").exists()
    run_command(*arguments, "output_dir=killed")
    run_command(*arguments, "output_dir=whole")
    killed, uninterrupted = (
        pq.read_table(f"{name}/test_top_k.parquet") for name in ("killed", "whole")
    )
    assert killed.equals(uninterrupted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model=bcip", "Unknown model 'bcip'. Did you mean 'bcipm'.*sagittarius"),
        ("dataset=yelpp", "Did you mean 'yelp'"),
        ("model.bta=1", "Did you mean 'model.beta'"),
        ("trainer.max_epoch=1", "Did you mean 'trainer.max_epochs'"),
        ("+model.foo=1", "Unknown bcipm option 'foo'"),
        ("model.beta=2", "from 0 to 1, not 2"),
        ("model.beta=0.1,0.2", "-m|multirun"),
        ("trainer.batch_size=big", "integer of at least 1 or auto"),
        ("model.dim=1000000000000", "Lower model.dim"),
        ("tuned=no", "tuned must be true or false"),
        ("model=missing.Model", "No module named 'missing'"),
        ("protocol=merged", "holdout or refit"),
        ("backend=numba", "torch or torch_sparse"),
        ("seed=[", "Cannot parse"),
        ("dataset.target=purchase", "'purchase'.*view, cart, buy"),
        ("dataset.strengths={view}", "must have the form"),
        ("dataset=file dataset.path=missing.csv", "missing.csv"),
        ("dataset=folder", "dataset.path"),
    ],
)
def test_invalid_option_exits_with_short_message(arguments, message):
    with pytest.raises(SystemExit, match=message) as exit_info:
        run_command(*arguments.split())
    assert len(str(exit_info.value).splitlines()) <= 2


def test_unknown_option_is_rejected_without_importing_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "pygmbr.run", "model.bta=1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "| torch" not in result.stderr and "Unknown option" in result.stderr


def test_help_lists_models_and_defaults_without_importing_torch():
    command = [sys.executable, "-X", "importtime", "-m", "pygmbr.run", "model=rgcn", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "| torch" not in result.stderr
    assert f"model: {', '.join(list_choices('model'))}" in result.stdout
    printed = yaml.safe_load(result.stdout.split("(foo.bar=value)")[1].split("Powered by")[0])
    assert printed["model"] == {"name": "rgcn", **pygmbr.RGCN().get_options()}
    assert printed["trainer"] == asdict(TrainerOptions.for_model("rgcn"))


def test_argparse_is_unpatched_during_job(monkeypatch):
    expected, actual = ArgumentParser.add_argument, []
    monkeypatch.setattr(
        "pygmbr.runs.pipeline.run_pipeline", lambda *_: actual.append(ArgumentParser.add_argument)
    )
    run_command()
    assert actual == [expected]


def test_unused_strengths_warn_once(monkeypatch):
    monkeypatch.setattr("pygmbr.training.protocol.log", log := Mock())
    run_command(*SMALL_DEMO, "model=ease", "dataset.strengths={buy:5}")
    assert log.warning.call_count == 1


@pytest.mark.extras
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_runs_when_installed_outside_checkout(source, tmp_path):
    def run_pip(*arguments):
        subprocess.run([sys.executable, "-m", "pip", *arguments, "-q", "--no-deps"], check=True)

    package = f"git+file://{ROOT}"
    if source == "wheel":
        run_pip("wheel", str(ROOT), "-w", str(tmp_path))
        (package,) = map(str, tmp_path.glob("*.whl"))
    run_pip("install", package, "--target", str(tmp_path / "site"))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    check_location = "import pygmbr.defaults as d; assert 'site/pygmbr/conf' in str(d.CONF_DIR)"
    for arguments in (["-c", check_location], ["-m", "pygmbr.run", *SMALL_RUN, "output_dir=out"]):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, check=True)
    assert read_json(tmp_path / "out", "metrics")["model"] == "bcipm"
