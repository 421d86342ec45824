"""Run directories written by release 0.2.0 open in the report and resume."""

import csv
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import pygmbr.report
import pygmbr.run
from pygmbr.runs.results import BASELINES

RELEASE = Path(__file__).with_name("release_0_2_0")
COMMON_ARGUMENTS = (
    "dataset=file dataset.path=events.csv dataset.target=buy split=leave_one_out "
    "protocol=holdout fit_whole_log=false"
)
MFBPR_ARGUMENTS = (
    f"{COMMON_ARGUMENTS} model=mfbpr model.dim=4 trainer.max_epochs=3 trainer.validate_every=1 "
    "trainer.checkpoint_seconds=0"
)


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run an entry point in a copy of the stored runs and their event log."""
    shutil.copytree(RELEASE / "runs", tmp_path / "runs")
    shutil.copy(RELEASE / "events.csv", tmp_path)
    monkeypatch.chdir(tmp_path)

    def run_command(module, arguments):
        monkeypatch.setattr(sys, "argv", [module.__name__, *arguments.split()])
        module.main()

    return run_command


def read_json(path):
    return json.loads(Path(path).read_text())


def read_report_table(name):
    return list(csv.DictReader(Path(f"report_tables/{name}.csv").read_text().splitlines()))


def test_report_shows_stored_runs_with_new_run(run_command):
    run_command(pygmbr.run, f"{COMMON_ARGUMENTS} model=popularity output_dir=runs/popularity")
    run_command(pygmbr.report, "runs=runs reference=mfbpr")

    leaderboard = {row["model"]: row for row in read_report_table("file-holdout-leaderboard")}
    for model in ("mfbpr", "ease"):
        expected = read_json(RELEASE / "runs" / model / "metrics.json")["test"]["ndcg@10"]
        assert float(leaderboard[model]["ndcg@10"]) == expected
    comparison = read_report_table("file-holdout-comparison")
    assert {row["against"] for row in comparison} == {"ease", *BASELINES}
    assert [row["state"] for row in read_report_table("unfinished")] == ["unfinished"]


def test_report_of_stored_runs_alone(run_command):
    run_command(pygmbr.report, "runs=runs")
    assert len(read_report_table("file-holdout-comparison")) == 1
    assert "the best simple baseline." in Path("report.html").read_text()
    assert "MF-BPR" in Path("report_tables/paper.tex").read_text()


def test_finished_run_is_not_repeated(run_command):
    run_command(pygmbr.run, f"{MFBPR_ARGUMENTS} output_dir=runs/mfbpr")
    assert read_json("runs/mfbpr/metrics.json") == read_json(RELEASE / "runs/mfbpr/metrics.json")


def test_interrupted_run_resumes_from_checkpoint(run_command):
    checkpoint = torch.load("runs/interrupted/checkpoints/train-0.pt", weights_only=True)
    run_command(pygmbr.run, f"{MFBPR_ARGUMENTS} output_dir=runs/interrupted")

    history = read_json("runs/interrupted/history.json")
    # Epoch 1 includes its measured duration, which only the checkpoint has.
    assert history[:1] == checkpoint["progress"]["history"]
    expected_losses = [epoch["loss"] for epoch in read_json(RELEASE / "runs/mfbpr/history.json")]
    assert [epoch["loss"] for epoch in history] == pytest.approx(expected_losses, rel=1e-4)
