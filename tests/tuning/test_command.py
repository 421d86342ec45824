"""`python -m pygmbr.tune`: its files, and studies that are killed, shared or extended."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import pygmbr.tune
from pygmbr.runs.results import find_runs
from tests.runs.commands import read_json, run_command

DATA = ["dataset.users=100", "dataset.items=50"]
ARGUMENTS = [*DATA, "trainer.max_epochs=2", "output_dir=out"]
# Runs the command, with the statement `hook` executed at the start of each trial.
WORKER = """
import itertools, os, pathlib, signal, time
from pygmbr.tune import main
from pygmbr.tuning.search import Search
train_model, call_numbers = Search._train_model, itertools.count()
def train_after_hook(*arguments):
    call_number = next(call_numbers)
    {hook}
    return train_model(*arguments)
Search._train_model = train_after_hook
main()
"""


@pytest.fixture(autouse=True)
def _work_in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_tune(*arguments):
    run_command(*ARGUMENTS, *arguments, entry_point=pygmbr.tune)


def start_worker(hook, *arguments):
    command = [sys.executable, "-c", WORKER.format(hook=hook), *ARGUMENTS, *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def test_best_settings_reproduce_the_best_run():
    run_tune("model=mfbpr,lightgcn", "trial_count=3", "model.l2=0.001")
    run_command("-m", *DATA, "model=mfbpr,lightgcn", "settings=out", "output_dir=again")
    for index, model in enumerate(["mfbpr", "lightgcn"]):
        search, best = (
            read_json(f"out/{model}", "search"),
            read_json(f"out/{model}/best", "metrics"),
        )
        assert len(search["trials"]) == 3
        assert not any("model.l2" in trial["values"] for trial in search["trials"])
        assert best["validation"]["ndcg@10"] == max(trial["score"] for trial in search["trials"])
        assert read_json(f"again/{index}", "metrics")["test"] == best["test"]
        settings = yaml.safe_load(Path(f"out/{model}/best.yaml").read_text())
        assert (settings["model"]["l2"], settings["trainer"]["max_epochs"]) == (0.001, 2)
    assert len(list(Path("out").rglob("metrics.json"))) == 2


def test_command_line_overrides_a_settings_file():
    Path("my [1].yaml").write_text("model: {l2: 1e-3, dim: 4}\ntrainer: {max_epochs: 1}")
    run_command(*DATA, "model=mfbpr", "settings=my [1].yaml", "model.dim=6", "output_dir=run")
    options = read_json("run", "config")["options"]["model"]
    assert (options["l2"], options["dim"]) == (0.001, 6)
    Path("flat.yaml").write_text("l2: 0.1")
    with pytest.raises(SystemExit, match="only the mappings model and trainer"):
        run_command("model=mfbpr", "settings=flat.yaml")


def test_killed_study_finishes_with_the_budgeted_trials():
    arguments = ["model=mfbpr", "trial_count=6", "worker_timeout=3"]
    worker = start_worker("call_number == 3 and os.kill(os.getpid(), signal.SIGKILL)", *arguments)
    worker.communicate()
    assert worker.returncode == -signal.SIGKILL
    run_tune(*arguments)
    trials = read_json("out/mfbpr", "search")["trials"]
    assert [trial["number"] for trial in trials] == [0, 1, 2, 4, 5, 6]
    assert Path("out/mfbpr/best/metrics.json").exists()


def test_two_workers_share_one_study():
    """Each worker's first trial waits until the other has started one."""
    barrier = (
        "pathlib.Path(f'{os.getpid()}.started').touch(); deadline = time.time() + 300\n"
        "    while len(list(pathlib.Path().glob('*.started'))) < 2 and time.time() < deadline:\n"
        "        time.sleep(0.05)"
    )
    workers = [start_worker(barrier, "model=mfbpr", "trial_count=6") for _ in range(2)]
    outputs = [worker.communicate()[0] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0]
    trial_counts = [output.count("mfbpr trial ") for output in outputs]
    assert sum(trial_counts) == 6 and min(trial_counts) >= 1
    assert len({str(trial["values"]) for trial in read_json("out/mfbpr", "search")["trials"]}) == 6
    assert sum("is already finished" in output for output in outputs) == 1


def test_larger_budget_replaces_the_best_run(monkeypatch):
    monkeypatch.setattr(pygmbr.MFBPR, "search_space", {"model.dim": [32]})
    Path("start.yaml").write_text("model: {dim: 1}")
    for trial_count in (1, 2):
        run_tune("model=mfbpr", "settings=start.yaml", f"trial_count={trial_count}")
    (run,), _ = find_runs([Path("out")])
    assert run.options["model.dim"] == 32
    (archive,) = Path("out/mfbpr/best/previous").iterdir()
    assert pygmbr.load(archive / "model").ranker.model.dim == 1
    assert read_json(archive, "config")["options"]["model"]["dim"] == 1


def test_output_directory_with_url_syntax():
    run_tune("model=ease", "trial_count=1", "output_dir=a {b} 50%?#")
    assert Path("a {b} 50%?#/ease/study.db").exists()


def test_outside_model_declares_its_space(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "runs/external_package")
    run_tune("model=shop_models.BiasedLightGCN", "trial_count=2")
    trials = read_json("out/shop_models.BiasedLightGCN", "search")["trials"]
    assert len({trial["values"]["model.bias"] for trial in trials}) == 2


def test_failing_model_does_not_stop_the_others():
    behaviors = "dataset.behaviors=[buy]"
    with pytest.raises(SystemExit, match=r"1 of 2 models failed.\n  mule: .* needs an auxiliary"):
        run_tune("model=mule,mfbpr", "trial_count=1", behaviors)
    assert Path("out/mfbpr/best/metrics.json").exists()


def test_storage_url_is_in_no_output_file():
    run_tune("model=mfbpr", "trial_count=1", "storage=sqlite:///{secret}.db")
    assert Path("{secret}.db").exists()
    assert not any(b"secret" in path.read_bytes() for path in Path("out").rglob("*.*"))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("model=mfbpr,lightgnc", "Did you mean 'lightgcn'"),
        ("trial_cuont=3", "Did you mean 'trial_count'"),
        ("budget_seconds=10m", "budget_seconds must be a number"),
        ("model=ease,mfbpr model_dir=shop", "model_dir holds one model"),
        ("-m", "neither -m nor experiment"),
    ],
)
def test_invalid_option_is_rejected_before_any_trial(argument, message):
    with pytest.raises(SystemExit, match=message):
        run_tune(*argument.split())
    assert not Path("out").exists()
