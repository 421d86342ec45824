"""The run command, whose options are in `conf/config.yaml`."""

import sys
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from pygmbr.cli.arguments import StringOptions, parse_map
from pygmbr.cli.launch import (
    enable_logging,
    is_sweep,
    launch,
    pause_garbage_collection,
    print_message,
    resolve_options,
)
from pygmbr.cli.model_source import register_model_source
from pygmbr.cli.presets import apply_experiment, apply_tuned_settings
from pygmbr.cli.sweep import run_sweep_job

_MAP_OPTIONS = ("strengths", "thresholds")
STRING_OPTIONS = StringOptions(
    scalars=[
        "hydra.run.dir",
        "hydra.sweep.dir",
        "settings",
        "model_dir",
        "baseline_lists",
        "logger.project",
        "logger.entity",
        "logger.group",
        "dataset.files.*",
        "dataset.columns.*",
        "dataset.path",
        "dataset.validation_path",
        "dataset.test_path",
        "dataset.items",
        "dataset.item_id_column",
        "dataset.encoding",
        "dataset.url",
        "dataset.separator",
        "dataset.date_format",
        *(f"dataset.{name}" for name in _MAP_OPTIONS),
    ],
    lists=[
        "dataset.target",
        "dataset.behaviors",
        "dataset.exclude",
        "dataset.threshold_behaviors",
        "dataset.null_values",
    ],
    integers=["dataset.items"],
)


def main() -> None:
    arguments = sys.argv[1:]
    # Passed to Hydra, `output_dir` gives each trial of a sweep its own subdirectory.
    hydra_option = "hydra.sweep.dir" if is_sweep(arguments) else "hydra.run.dir"
    renamed = [
        hydra_option + a.removeprefix("output_dir") if a.startswith("output_dir=") else a
        for a in arguments
        if a != "output_dir=null"
    ]
    register_model_source()
    launch(run_job, "config", STRING_OPTIONS, renamed)


def run_job(config: DictConfig) -> None:
    # Imported late, so that an unknown option is rejected before torch is imported.
    with pause_garbage_collection():
        from pygmbr.runs.config import RunConfig
        from pygmbr.runs.pipeline import run_pipeline

    # A parallel launcher's worker has not called `launch`.
    enable_logging()
    options = resolve_run_options(config)
    hydra_config = HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN:
        run_sweep_job(options)
    else:
        output_directory = Path(options["output_dir"] or hydra_config.runtime.output_dir)
        run_pipeline(RunConfig.from_options(options), output_directory, print_message)


def resolve_run_options(config: DictConfig) -> dict[str, Any]:
    options = resolve_options(config)
    for name in _MAP_OPTIONS:
        if isinstance(text := options["dataset"].get(name), str):
            options["dataset"][name] = parse_map(f"dataset.{name}", text)
    apply_tuned_settings(options)
    apply_experiment(options)
    return options
