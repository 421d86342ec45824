"""A model from another package, selected by its import path."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pygmbr
import pygmbr.report
from pygmbr.testing import ModelContract
from tests.runs.commands import SMALL_DEMO, read_json, run_command

PACKAGE_ROOT = Path(__file__).with_name("external_package")
MODEL_PATH = "shop_models.BiasedLightGCN"


@pytest.fixture(autouse=True)
def _install_package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(PACKAGE_ROOT)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE_ROOT), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)


def run_process(module, *arguments):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


class TestExternalModel(ModelContract):
    @pytest.fixture
    def model(self):
        return pygmbr.create_model(MODEL_PATH, dim=16)


def test_run_uses_class_defaults_and_options():
    run_command(f"model={MODEL_PATH}", "model.bias=0.5", *SMALL_DEMO, "output_dir=out")
    options = read_json("out", "config")["options"]
    assert options["model"] == pygmbr.LightGCN().get_options() | {"name": MODEL_PATH, "bias": 0.5}
    assert options["trainer"]["lr"] == pygmbr.LightGCN.trainer_defaults["lr"]
    assert read_json("out", "metrics")["epochs"] == 2
    with pytest.raises(SystemExit, match=r"Did you mean 'model\.bias'"):
        run_command(f"model={MODEL_PATH}", "model.bais=1")


def test_report_lists_subclass_and_parent_separately(capsys):
    models = f"model=lightgcn,{MODEL_PATH}"
    run_command("-m", models, "trainer.max_epochs=1", *SMALL_DEMO, "output_dir=sweep")
    capsys.readouterr()
    run_command("runs=sweep", f"reference={MODEL_PATH}", entry_point=pygmbr.report)
    leaderboard = Path("report_tables/demo-holdout-leaderboard.csv").read_text()
    assert f"{MODEL_PATH}," in leaderboard and "lightgcn," in leaderboard


def test_parallel_sweep_then_recommend_in_new_process():
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "output_dir=sweep"]
    grid = ["-m", f"model={MODEL_PATH}", "model.bias=0.0,9.0", *SMALL_DEMO]
    result = run_process("pygmbr.run", *grid, *launcher)
    assert result.returncode == 0 and f"model={MODEL_PATH} model.bias=" in result.stdout

    request = ["model_dir=sweep/1/model", "output=lists.parquet"]
    assert f"model_class={MODEL_PATH}" in run_process("pygmbr.recommend", *request).stderr
    assert run_process("pygmbr.recommend", *request, f"model_class={MODEL_PATH}").returncode == 0
    unbiased, biased = (pygmbr.load(f"sweep/{n}/model", MODEL_PATH).recommend() for n in (0, 1))
    assert pq.read_table("lists.parquet")["item"].equals(biased["item"])
    assert not biased["item"].equals(unbiased["item"])
