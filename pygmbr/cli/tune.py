"""The `tune` command, whose options are those of a run and of `conf/tune.yaml`."""

import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pygmbr.cli import run
from pygmbr.cli.launch import (
    exit_on_user_error,
    is_sweep,
    launch,
    pause_garbage_collection,
    print_message,
)
from pygmbr.cli.model_source import register_model_source
from pygmbr.errors import PygmbrError
from pygmbr.tuning.options import SearchOptions

STRING_OPTIONS = replace(
    run.STRING_OPTIONS,
    scalars=[*run.STRING_OPTIONS.scalars, "output_dir", "storage", "study_name"],
)


def main() -> None:
    arguments = sys.argv[1:]
    other_arguments = [argument for argument in arguments if not argument.startswith("model=")]
    options_by_model: list[dict[str, Any]] = []
    register_model_source()
    with exit_on_user_error():
        if is_sweep(arguments):
            raise PygmbrError("tune takes neither -m nor experiment=. List models as model=a,b.")
        # Every model's options are composed first, so that an invalid one is rejected at once.
        for model_argument in _list_model_arguments(arguments):
            launch(
                lambda config: options_by_model.append(run.resolve_run_options(config)),
                "tune",
                STRING_OPTIONS,
                [*model_argument, *other_arguments],
            )
            if not options_by_model:
                return  # Hydra has handled a flag such as --help.
        fixed_names = [argument.partition("=")[0].lstrip("+") for argument in other_arguments]
        _tune_models(options_by_model, fixed_names)


def _list_model_arguments(arguments: list[str]) -> list[list[str]]:
    """Expand `model=a,b` or `model=[a,b]` into the arguments of each model."""
    names = [
        name.strip()
        for argument in arguments
        if argument.startswith("model=")
        for name in argument.removeprefix("model=").strip("[]").split(",")
    ]
    return [[f"model={name}"] for name in dict.fromkeys(names)] or [[]]


def _tune_models(options_by_model: list[dict[str, Any]], fixed_names: list[str]) -> None:
    # Imported late, so that an unknown option is rejected before torch is imported.
    with pause_garbage_collection():
        from pygmbr.runs.config import RunConfig
        from pygmbr.runs.tuning import tune_models

    options = options_by_model[0]
    # Kept out of the runs' options, which are stored and logged: `storage` may hold a password.
    search_options = {field.name: options[field.name] for field in fields(SearchOptions)}
    configs = [
        RunConfig.from_options({n: v for n, v in run_options.items() if n not in search_options})
        for run_options in options_by_model
    ]
    output_directory = Path(options["output_dir"] or f"tuning/{configs[0].dataset_name}")
    tune_models(
        configs,
        fixed_names,
        SearchOptions(**search_options),
        output_directory.expanduser(),
        print_message,
    )
