import gc
import json
import shutil
import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import Mock

import hydra
import pytest
import torch
from omegaconf import OmegaConf

from pygmbr import report
from pygmbr.cli.launch import resolve_options
from pygmbr.cli.model_source import register_model_source
from pygmbr.cli.presets import apply_experiment
from pygmbr.defaults import CONF_DIR, list_choices
from pygmbr.models import create_model
from pygmbr.models.base import Model
from pygmbr.runs import pipeline, trial
from pygmbr.runs.config import RunConfig
from pygmbr.runs.results import find_runs
from pygmbr.runs.tracking import Tracker
from pygmbr.training.trainer import Trainer
from tests.runs.commands import run_command

SMALL_RUN = [
    "dataset.users=100",
    "dataset.items=60",
    "trainer.max_epochs=2",
    "trainer.batch_size=2048",
]
GRID = ["-m", "model.beta=0.1,0.5", "trainer.lr=1e-2,3e-2"]


def run_sweep(directory, *arguments):
    run_command(*SMALL_RUN, f"output_dir={directory}", *arguments)


def read_scored_lists(directory):
    """Return the bytes of each trial's scored lists."""
    return {
        (r.options["model.beta"], r.options["trainer.lr"]): (
            r.directory.path / "test_top_k.parquet"
        ).read_bytes()
        for r in find_runs([directory])[0]
    }


def record_calls(monkeypatch, owner, name):
    original, calls = getattr(owner, name), []

    def record_call(*arguments, **options):
        calls.append(name)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, record_call)
    return calls


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    run_sweep(directory, *GRID)
    return directory


def test_trial_equals_single_run(finished_sweep, tmp_path):
    run_sweep(tmp_path, "model.beta=0.5", "trainer.lr=3e-2")
    assert len(set(read_scored_lists(finished_sweep).values())) == 4
    assert read_scored_lists(tmp_path) == {
        (0.5, 3e-2): read_scored_lists(finished_sweep)[0.5, 3e-2]
    }


def test_repeated_sweep_skips_training_and_prints_best_trial(finished_sweep, monkeypatch, capsys):
    trainings = record_calls(monkeypatch, Trainer, "run")
    run_sweep(finished_sweep, *reversed(GRID), "trainer.progress=false")
    assert not trainings
    best_run = max(find_runs([finished_sweep])[0], key=lambda r: r.metrics["validation"]["ndcg@10"])
    best_line, path_line = capsys.readouterr().out.splitlines()[-2:]
    assert f"model.beta={best_run.options['model.beta']}" in best_line
    assert path_line.endswith(str(best_run.directory.path))


def test_added_values_run_only_new_trials(finished_sweep, tmp_path, monkeypatch):
    shutil.copytree(finished_sweep, tmp_path, dirs_exist_ok=True)
    epochs = record_calls(monkeypatch, Trainer, "_run_epoch")
    run_sweep(tmp_path, "-m", "model.beta=0.3,0.5", "trainer.lr=1e-2")
    assert len(epochs) == 2
    assert read_scored_lists(tmp_path).items() > read_scored_lists(finished_sweep).items()


def test_interrupted_sweep_resumes_to_same_lists(finished_sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(Tracker, "log_epoch", Mock(side_effect=[None] * 4 + [KeyboardInterrupt]))
    with pytest.raises(SystemExit):
        run_sweep(tmp_path, *GRID, "trainer.checkpoint_seconds=0")
    monkeypatch.undo()
    epochs = record_calls(monkeypatch, Trainer, "_run_epoch")
    run_sweep(tmp_path, *GRID)
    assert len(epochs) == 3
    assert read_scored_lists(tmp_path) == read_scored_lists(finished_sweep)


def test_failed_trials_are_recorded_and_others_continue(tmp_path, monkeypatch):
    arguments = ["-m", "model.beta=7,0.1,0.5"]
    with monkeypatch.context() as patch:
        patch.setattr(Tracker, "log_epoch", Mock(side_effect=[OSError("full"), None, None]))
        with pytest.raises(SystemExit, match=r"(?s)2 of the trials failed.*not 7.*OSError"):
            run_sweep(tmp_path, *arguments)
    finished, failed = find_runs([tmp_path])
    assert [r.options["model.beta"] for r in finished] == [0.5]
    assert [bool(r.error) for r in failed] == [True, True]

    run_sweep(tmp_path, "-m", "model.beta=0.1,0.5")
    assert len(read_scored_lists(tmp_path)) == 2
    assert not (tmp_path / "1" / "failure.json").exists()


def test_changed_data_does_not_overwrite_trial(finished_sweep, tmp_path, monkeypatch):
    sweep = shutil.copytree(finished_sweep, tmp_path / "sweep")
    before = read_scored_lists(sweep)
    monkeypatch.setattr("pygmbr.data.split.Split.compute_fingerprint", lambda split: "changed")
    monkeypatch.setattr(trial, "_data_cache", {})
    run_sweep(sweep, "-m", "model.beta=0.1", "trainer.lr=1e-2")
    assert len(find_runs([sweep])[0]) == len(before)
    (archive,) = sweep.glob("*/previous")
    assert read_scored_lists(archive) == {(0.1, 1e-2): before[0.1, 1e-2]}


def test_data_is_cached_and_models_are_freed(tmp_path, monkeypatch):
    loads, live_counts, original = (
        record_calls(monkeypatch, pipeline, "split_dataset"),
        [],
        trial.run_trial,
    )

    def count_live_objects(*arguments):
        original(*arguments)
        types = [type(instance) for instance in gc.get_objects()]
        live_counts.append(
            [sum(kind in k.__mro__ for k in types) for kind in (Model, torch.Tensor)]
        )

    monkeypatch.setattr(trial, "run_trial", count_live_objects)
    run_sweep(tmp_path, "-m", "seed=0,1,2")
    assert len(loads) == 1
    assert live_counts[0] == live_counts[1] == live_counts[2]


def test_concurrent_trials_use_gpus_round_robin(tmp_path, monkeypatch):
    gpu_indices = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", lambda index: nullcontext(gpu_indices.append(index)))
    with trial._acquire_gpu(tmp_path):
        for _ in range(2):
            with trial._acquire_gpu(tmp_path), trial._acquire_gpu(tmp_path):
                pass
    assert gpu_indices == [0, 1, 0, 1, 0]


def test_experiment_runs_and_appears_in_report(tmp_path):
    run_sweep(tmp_path, "experiment=bcipm_pretraining")
    assert [r.options["model.pretrain"] for r in find_runs([tmp_path])[0]] == [
        "unified",
        "separate",
    ]
    run_command(f"runs={tmp_path}", f"output={tmp_path}/é=1.html", entry_point=report)
    assert "Ablation bcipm_pretraining" in (tmp_path / "é=1.html").read_text()


def compose_config(*overrides):
    register_model_source()
    with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        return hydra.compose("config", list(overrides), return_hydra_config=True)


def create_configured_model(config):
    options = resolve_options(OmegaConf.masked_copy(config, [*config.keys() - {"hydra"}]))
    apply_experiment(options)
    return RunConfig.from_options(options).model


@pytest.mark.parametrize("name", list_choices("experiment"))
def test_experiment_trials_are_valid_and_distinct(name):
    config = compose_config(f"experiment={name}", "logger=wandb", "dataset=yelp")
    assert (config.experiment.name, config.hydra.mode.name) == (name, "MULTIRUN")
    create_configured_model(config)
    # In reverse: a scan's variants differ only after its value has changed from 1.
    for option, text in reversed(list((config.hydra.sweeper.params or {}).items())):
        values = list_choices("model") if text == "glob(*)" else text.split(",")
        if option == "model":
            assert set(values) <= set(list_choices("model"))
            for model, options in config.experiment.by_model.items():
                assert model in values
                create_model(model, **options)
            continue
        trials = set()
        for value in values:
            config.merge_with_dotlist([f"{option}={value}"])
            trials.add(
                json.dumps([create_configured_model(config).get_options(), config.trainer.lr])
            )
        assert len(trials) == len(values)
    assert config.experiment.ablation == ("full" in config.experiment.variants)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["dataset=taobao"], (1e-4, 0.5, 1e-4, 1024)),
        (["dataset=ml10m", "model.beta=0.9"], (1e-3, 0.9, 1e-3, 512)),
        (["dataset=taobao-small"], (1e-3, 0.3, 1e-4, 1024)),
    ],
)
def test_authors_settings_depend_on_dataset(overrides, expected):
    config = compose_config("experiment=bcipm_authors", *overrides)
    model, trainer = create_configured_model(config), config.trainer
    assert (trainer.lr, model.beta, model.gamma, trainer.batch_size) == expected


@pytest.mark.extras
def test_parallel_sweep_equals_serial(finished_sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", f"hydra.sweep.dir={tmp_path}"]
    command = [sys.executable, "-m", "pygmbr.run", *GRID, *SMALL_RUN, *launcher]
    printed = subprocess.run(command, cwd=CONF_DIR.parent, capture_output=True, text=True)
    assert "Best on validation" in printed.stdout, printed.stderr
    assert read_scored_lists(tmp_path) == read_scored_lists(finished_sweep)
