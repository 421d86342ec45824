"""Training without evaluation, publishing, and running again on a grown log."""

from pathlib import Path
from unittest.mock import Mock

import pyarrow.csv
import pytest

import pygmbr
import pygmbr.recommend
import pygmbr.tune
from pygmbr.data.demo import events_table
from pygmbr.runs.results import find_runs
from pygmbr.runs.tracking import Tracker
from pygmbr.training.trainer import Trainer
from tests.runs.commands import read_json, run_command

LOG = ["dataset=file", "dataset.path=events.csv", "dataset.target=buy"]
MFBPR = ["model=mfbpr", "model.dim=4", "trainer.max_epochs=3", "trainer.checkpoint_seconds=0"]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log(30)


def write_log(user_count):
    events = pygmbr.generate_events(users=user_count, items=20)
    pyarrow.csv.write_csv(events_table(events), "events.csv")


def read_files(directory):
    paths = (path for path in Path(directory).rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def count_users(model_directory):
    return len(pygmbr.load(model_directory).users)


@pytest.mark.parametrize(("model", "epoch_count"), [(MFBPR, 3), (["model=ease"], 0)])
def test_evaluate_false_trains_once_on_every_event(model, epoch_count, monkeypatch):
    graphs, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self: graphs.append(self.graph) or run(self))
    run_command(*model, *LOG, "evaluate=false", "output_dir=out", "model_dir=served")
    assert [len(graph.events) for graph in graphs] == [len(pygmbr.read_events("events.csv"))]
    metrics = read_json("out", "metrics")
    assert metrics["epochs"] == epoch_count and "test" not in metrics
    assert "auto" not in pygmbr.load("served").ranker.model.get_options().values()
    assert read_files("served") == read_files("out/model")
    assert find_runs([Path("out")]) == ([], [])


def test_evaluate_false_accepts_log_that_is_too_short_to_split():
    Path("events.csv").write_text(
        "user,item,behavior,time\nu,a,view,2025-01-01\nv,b,buy,2025-01-01\n"
    )
    run_command("model=recent", *LOG, "evaluate=false", "model_dir=served")
    assert pygmbr.load("served").recommend("u")["item"].to_pylist() == ["a", "b"]


def test_finished_run_is_published_without_training(monkeypatch):
    run_command(*MFBPR, *LOG, "output_dir=out")
    monkeypatch.setattr(Trainer, "run", None)
    run_command(*MFBPR, *LOG, "output_dir=out", "model_dir=served")
    assert pygmbr.load("served").recommend().equals(pygmbr.load("out/model").recommend())


@pytest.mark.parametrize("evaluate", ["true", "false"])
def test_run_on_grown_log_archives_earlier_results(evaluate):
    arguments = "model=ease", *LOG, f"evaluate={evaluate}", "output_dir=out", "model_dir=served"
    run_command(*arguments)
    first = read_files("out")
    for user_count in (40, 50):
        write_log(user_count)
        run_command(*arguments)
        run_command("model_dir=out/model", "output=recs.parquet", entry_point=pygmbr.recommend)
        assert count_users("out/model") == count_users("served") == user_count
    archives = sorted(Path("out/previous").iterdir(), key=lambda path: count_users(path / "model"))
    assert [count_users(path / "model") for path in archives] == [30, 40]
    assert read_files(archives[0]) == first


def test_failed_run_on_grown_log_keeps_served_model_and_its_checkpoint_is_not_reused(monkeypatch):
    arguments = *MFBPR, *LOG, "evaluate=false", "output_dir=out", "model_dir=served"
    run_command(*arguments)
    write_log(40)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Tracker, "log_epoch", Mock(side_effect=KeyboardInterrupt))
        run_command(*arguments)
    assert count_users("out/model") == count_users("served") == 30
    assert list(Path("out/checkpoints").iterdir())

    write_log(50)
    run_command(*arguments)
    run_command(*MFBPR, *LOG, "evaluate=false", "output_dir=fresh")
    assert read_files("served") == read_files("fresh/model")
    assert len(list(Path("out/previous").iterdir())) == 1


def test_evaluated_run_is_not_replaced_by_run_without_scores():
    run_command("model=ease", *LOG, "output_dir=out")
    with pytest.raises(SystemExit, match="holds a run with evaluate=True, not False"):
        run_command("model=ease", *LOG, "output_dir=out", "evaluate=false")


def test_sweep_rejects_model_dir():
    with pytest.raises(SystemExit, match="model_dir needs a single run"):
        run_command("-m", "model=ease,recent", *LOG, "model_dir=served")
    assert not Path("served").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [("evaluate=false", "must be true"), ("model_dir=a", "holds one model")],
)
def test_tune_rejects_nightly_option(argument, message):
    with pytest.raises(SystemExit, match=message):
        run_command("model=ease,visited", *LOG, argument, entry_point=pygmbr.tune)
