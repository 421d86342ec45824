"""Tuning models into an output directory: each one's study, best settings and final run."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock
from sqlalchemy import URL

from pygmbr.data.events import Part
from pygmbr.errors import PygmbrError
from pygmbr.files import check_local_path, write_atomically, write_json
from pygmbr.runs.config import RunConfig
from pygmbr.runs.directory import RunDirectory
from pygmbr.runs.pipeline import PreparedData, prepare_data, run_pipeline
from pygmbr.runs.results import BEST_RUN_NAME, SELECTION_METRIC, format_overrides
from pygmbr.runs.tracking import RUN_ID_FILE, Tracker
from pygmbr.training.trainer import EpochMetrics
from pygmbr.tuning.options import SearchOptions
from pygmbr.tuning.results import TrialResult, TuningResult
from pygmbr.tuning.search import Search
from pygmbr.tuning.space import OptionSpace, Values, group_by_section
from pygmbr.tuning.validation import TrialData, prepare_trial_data

log = logging.getLogger(__name__)


def tune_models(
    configs: Sequence[RunConfig],
    fixed_names: Collection[str],
    options: SearchOptions,
    output_directory: Path,
    write_message: Callable[[str], None],
) -> None:
    """Tune each model, and test its best trial. One model's error does not stop the others.

    Args:
        configs: each model's first trial. They have the same data.
        fixed_names: the dotted names of the options that are not searched.
    """
    check_local_path(output_directory)
    if not configs[0].evaluate:
        raise PygmbrError("tune needs validation data, so evaluate must be true.")
    if len(configs) > 1 and configs[0].model_dir is not None:
        raise PygmbrError(f"model_dir holds one model, but model= lists {len(configs)}.")
    spaces = [
        OptionSpace.from_model(config.model, config.trainer, fixed_names) for config in configs
    ]
    data = prepare_data(configs[0])
    trial_data = prepare_trial_data(data.split, configs[0].backend)
    write_message(_describe_trial_data(configs[0].dataset_name, trial_data))
    pending, errors = [], []
    for config, space in zip(configs, spaces, strict=True):
        output = _ModelOutput(config, output_directory / config.model_name, write_message)
        # The lock keeps two workers from creating the tables of one database.
        with output.acquire_lock("study"):
            storage = options.storage or output.get_storage_url()
            search = Search(
                space, trial_data, replace(options, storage=storage), config.seed, output.log_trial
            )
        pending.append((search, output))
    # A worker starts on the next model while other workers finish the last trials of this one.
    for wait in (False, True):
        for search, output in pending.copy():
            try:
                if (result := search.run_trials(wait)) is None:
                    continue
                output.save_and_test(result, data)
            except PygmbrError as error:
                errors.append(f"{output.config.model_name}: {error}")
                log.error(f"Error: {errors[-1]}")
            pending.remove((search, output))
    if errors:
        header = f"{len(errors)} of {len(configs)} models failed."
        raise PygmbrError("\n  ".join([header, *errors]))


@dataclass(frozen=True, eq=False)
class _ModelOutput:
    """The directory `<output_dir>/<model>`, and the model's console and W&B output."""

    config: RunConfig
    path: Path
    write_message: Callable[[str], None]

    @property
    def group_name(self) -> str:
        return "/".join(self.path.resolve().parent.parts[-2:])

    def acquire_lock(self, name: str) -> FileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / f".{name}.lock")

    def get_storage_url(self) -> str:
        # Seconds to wait for another worker's write. The default of 5 is short under load.
        path, query = self.path.resolve() / "study.db", {"timeout": "120"}
        return URL.create("sqlite", database=str(path), query=query).render_as_string()

    @contextmanager
    def log_trial(self, number: int, values: Values) -> Iterator[_TrialLogger]:
        options = self._merge_settings(group_by_section(values))
        directory = self.path / "trials" / str(number)
        with Tracker(self.config.logger, directory, options, self.group_name) as tracker:
            yield _TrialLogger(self.config.model_name, tracker, self.write_message)

    def save_and_test(self, result: TuningResult, data: PreparedData) -> None:
        """Write `best.yaml` and `search.json`, and run `best/` unless it has finished."""
        best, config = result.best_trial, self.config
        summary = (
            f"{config.model_name} on {config.dataset_name}: trial {best.number} is the best of "
            f"{len(result.trials)}, with validation {SELECTION_METRIC} {best.score:.4f} "
            f"(defaults: {result.default_trial.score:.4f})."
        )
        self.write_message(f"\n{summary}")
        with self.acquire_lock("best"):
            self._archive_superseded_run(result)
            with write_atomically(self.path / "best.yaml") as temporary_path:
                text = f"# {summary}\n{yaml.safe_dump(result.settings, sort_keys=False)}"
                temporary_path.write_text(text, encoding="utf-8")
            search = {
                "settings": result.settings,
                "resampled_validation": data.split.has_biased_validation,
                "best_trial": best.number,
                "best_score": best.score,
                "default_score": result.default_trial.score,
                "importances": result.importances,
                "trials": [trial._asdict() for trial in result.trials],
            }
            write_json(self.path / "search.json", search)
            best_config = RunConfig.from_options(self._merge_settings(result.settings))
            run_pipeline(
                best_config,
                self.path / BEST_RUN_NAME,
                self.write_message,
                lambda config: data,
                self.group_name,
            )

    def _merge_settings(self, settings: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
        options = self.config.stored_options
        return options | {section: options[section] | settings[section] for section in settings}

    def _archive_superseded_run(self, result: TuningResult) -> None:
        """Free `best/` if a larger budget has found other settings."""
        previous = RunDirectory(self.path).read_json("search")
        if previous and previous["settings"] != result.settings:
            run_path = self.path / BEST_RUN_NAME
            (run_path / RUN_ID_FILE).unlink(missing_ok=True)
            if archive := RunDirectory(run_path).archive_run():
                self.write_message(f"The run of the previous best trial is in {archive}")


class _TrialLogger(NamedTuple):
    model_name: str
    tracker: Tracker
    write_message: Callable[[str], None]

    def log_epoch(self, epoch_metrics: EpochMetrics) -> None:
        self.tracker.log_epoch(epoch_metrics)

    def log_result(self, result: TrialResult) -> None:
        summary = {"trial/state": result.state, "trial/score": result.score}
        self.tracker.log_summary(summary | {"trial/seconds": result.seconds})
        score = "" if result.score is None else f", {SELECTION_METRIC} {result.score:.4f}"
        self.write_message(
            f"{self.model_name} trial {result.number}: {result.state}{score}, "
            f"{result.seconds:.1f} s; {format_overrides(result.values) or 'no option to search'}"
            + (f"\n  {result.error}" if result.error else "")
        )


def _describe_trial_data(dataset_name: str, data: TrialData) -> str:
    origin = ""
    if data.split.has_biased_validation:
        origin = ", held out of the training data since the given ones are unlike the test pairs"
    pair_count = len(data.split.get_held_out(Part.VALIDATION))
    return f"Tuning on {dataset_name}, with {pair_count:,} validation pairs{origin}."
