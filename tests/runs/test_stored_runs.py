"""The keys that a run stores, and rerunning a directory that an earlier release wrote."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

from pygmbr.runs.stored_options import flatten_options
from pygmbr.runs.tracking import Tracker
from tests.compatibility.test_runs import MFBPR_ARGUMENTS, RELEASE
from tests.runs.commands import read_json, run_command

ARGUMENTS = [*MFBPR_ARGUMENTS.split(), "output_dir=out"]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    shutil.copy(RELEASE / "events.csv", tmp_path)
    monkeypatch.chdir(tmp_path)


def copy_release_run(name, edit_options):
    shutil.copytree(RELEASE / "runs" / name, "out")
    config = read_json("out", "config")
    edit_options(config["options"])
    Path("out/config.json").write_text(json.dumps(config))


def test_run_stores_every_key_of_release_0_2_0():
    run_command(*ARGUMENTS)
    expected = RELEASE / "runs/mfbpr"
    config = flatten_options(read_json("out", "config"))
    assert config.items() >= flatten_options(read_json(expected, "config")).items()
    metrics = flatten_options(read_json("out", "metrics"))
    assert metrics.keys() >= flatten_options(read_json(expected, "metrics")).keys()
    assert read_json("out", "history")[0].keys() == read_json(expected, "history")[0].keys()
    for name in ("test_top_k.parquet", "test_per_user.parquet"):
        assert set(pq.read_schema(f"out/{name}")) >= set(pq.read_schema(expected / name))


def test_checkpoint_has_keys_of_release_0_2_0(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Tracker, "log_epoch", interrupt)
    with pytest.raises(SystemExit):
        run_command(*ARGUMENTS)
    actual, expected = (
        torch.load(Path(directory, "checkpoints/train-0.pt"), weights_only=True)
        for directory in ("out", RELEASE / "runs/interrupted")
    )
    assert actual.keys() == expected.keys()
    for section in ("progress", "weights", "optimizer"):
        assert actual[section].keys() == expected[section].keys()


@pytest.mark.parametrize("name", ["mfbpr", "interrupted"])
@pytest.mark.parametrize("option", ["model.negatives", "trainer.patience", "trainer.weight_decay"])
def test_option_missing_from_stored_run_counts_as_default(name, option):
    section, key = option.split(".")
    copy_release_run(name, lambda options: options[section].pop(key))
    with pytest.raises(SystemExit, match=rf"holds a run with {option}=.*, not 7"):
        run_command(*ARGUMENTS, f"{option}=7")
    run_command(*ARGUMENTS)
    assert read_json("out", "metrics")["epochs"] == 3


def test_changed_default_is_named(capsys):
    copy_release_run("mfbpr", lambda options: options["model"].update(negatives=9))
    with pytest.raises(SystemExit, match=r"model\.negatives=9, not 4.*pass the stored values"):
        run_command(*ARGUMENTS)
    run_command(*ARGUMENTS, "model.negatives=9")
    assert "already finished" in capsys.readouterr().out


def test_null_dataset_option_matches_value_that_gives_same_data(capsys):
    shutil.copytree(RELEASE / "runs/mfbpr", "out")
    run_command(*ARGUMENTS, "dataset.exclude=[buy]")
    assert "already finished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"dataset\.exclude=None, not"):
        run_command(*ARGUMENTS, "dataset.exclude=[cart,buy]")
