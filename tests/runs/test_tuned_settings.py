"""Tuned settings, in a copy of `conf/` that has some for a small `demo` set."""

import shutil
import subprocess
import sys

import pytest
import yaml

import pygmbr
from pygmbr.defaults import CONF_DIR, TUNED_GROUP, list_choices, load_tuned_settings
from pygmbr.training.options import TrainerOptions
from tests.runs.commands import read_json, run_command

TUNED = {"model": {"dim": 6, "l2": 0.5}, "trainer": {"lr": 0.25}}
TUNED_VALUES = {"model.dim": 6, "model.l2": 0.5, "trainer.lr": 0.25}
DEFAULT_VALUES = {
    "model.dim": pygmbr.MFBPR.dim,
    "model.l2": pygmbr.MFBPR.l2,
    "trainer.lr": pygmbr.MFBPR.trainer_defaults["lr"],
}
ARGUMENTS = ["model=mfbpr", "trainer.max_epochs=1", "output_dir=out"]


@pytest.fixture
def conf_directory(tmp_path, monkeypatch):
    directory = shutil.copytree(CONF_DIR, tmp_path / "conf")
    demo = yaml.safe_load((directory / "dataset/demo.yaml").read_text())
    demo |= {"users": 40, "items": 30, "target": ["buy"]}
    (directory / "dataset/demo.yaml").write_text(yaml.safe_dump(demo))
    (directory / TUNED_GROUP / "demo").mkdir(parents=True)
    (directory / TUNED_GROUP / "demo/mfbpr.yaml").write_text(yaml.safe_dump(TUNED))
    for module in ("defaults", "cli.launch"):
        monkeypatch.setattr(f"pygmbr.{module}.CONF_DIR", directory)
    monkeypatch.chdir(tmp_path)
    return directory


def assert_tuned(directory, expected_names):
    """The options in `expected_names` have their tuned value, and the others their default."""
    expected = {name: TUNED_VALUES[name] for name in expected_names}
    assert read_json(directory, "metrics")["tuned_settings"] == expected
    options = read_json(directory, "config")["options"]
    for name, value in (DEFAULT_VALUES | expected).items():
        section, key = name.split(".")
        assert options[section][key] == value
    assert pygmbr.load(f"{directory}/model").ranker.model.dim == options["model"]["dim"]


@pytest.mark.parametrize(
    ("arguments", "expected_names"),
    [
        ("", TUNED_VALUES),
        ("protocol=refit seed=1 split=leave_one_out dataset.target=buy", TUNED_VALUES),
        (f"model.dim={pygmbr.MFBPR.dim}", ["model.l2", "trainer.lr"]),
        ("tuned=false", []),
        ("split=ratio", []),
        ("dataset.target=cart", []),
        ("dataset.behaviors=[cart,buy]", []),
        ("dataset.min_user_events=2", []),
    ],
)
def test_single_run(arguments, expected_names, conf_directory, capsys):
    run_command(*ARGUMENTS, *arguments.split())
    assert_tuned("out", expected_names)
    printed = capsys.readouterr().out
    for name, value in TUNED_VALUES.items():
        assert (f"{name}={value}" in printed) == (name in expected_names)


def test_experiment_file_and_variant_override_tuned_settings(conf_directory):
    experiment = {
        "defaults": [{"override /model": "mfbpr"}],
        "trainer": {"lr": DEFAULT_VALUES["trainer.lr"]},
        "experiment": {"variant": "a", "variants": {"a": {"l2": DEFAULT_VALUES["model.l2"]}}},
        "hydra": {"mode": "MULTIRUN"},
    }
    text = f"# @package _global_\n{yaml.safe_dump(experiment)}"
    (conf_directory / "experiment/custom.yaml").write_text(text)
    run_command("experiment=custom", *ARGUMENTS[1:])
    assert_tuned("out/0", ["model.dim"])


def test_sweep_over_tuned_option(conf_directory):
    run_command("-m", *ARGUMENTS, "tuned=true,false")
    assert_tuned("out/0", TUNED_VALUES)
    assert_tuned("out/1", [])


@pytest.mark.extras
def test_parallel_workers_apply_tuned_settings(conf_directory):
    package = shutil.copytree(pygmbr.__path__[0], conf_directory.with_name("pygmbr"))
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    command = [sys.executable, "-m", "pygmbr.run", "-m", *ARGUMENTS, "tuned=true,false", *launcher]
    subprocess.run(command, cwd=package.parent, check=True)
    assert_tuned("out/0", TUNED_VALUES)
    assert_tuned("out/1", [])


def test_python_api_applies_tuned_settings_only_when_passed(conf_directory):
    split = pygmbr.load_dataset("demo")
    assert pygmbr.fit("mfbpr", split, max_epochs=1).trained.model.dim == pygmbr.MFBPR.dim
    settings = load_tuned_settings("demo", "mfbpr")
    model = pygmbr.MFBPR(**settings["model"])
    fitted = pygmbr.fit(model, split, max_epochs=1, device="cpu", **settings["trainer"])
    run_command(*ARGUMENTS, "trainer.device=cpu")
    assert pygmbr.evaluate(fitted, split) == read_json("out", "metrics")["test"]


def test_every_tuned_file_is_valid(conf_directory):
    for path in (conf_directory / TUNED_GROUP).rglob("*.yaml"):
        assert path.parent.name in list_choices("dataset")
        settings = load_tuned_settings(path.parent.name, path.stem)
        assert set(settings) == {"model", "trainer"}
        model = pygmbr.create_model(path.stem, **settings["model"])
        TrainerOptions.for_model(model, **settings["trainer"])
