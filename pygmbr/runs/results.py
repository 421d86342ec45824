"""Reading run directories, grouping comparable runs, and selecting on validation."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pygmbr.errors import PygmbrError
from pygmbr.runs.directory import RunDirectory
from pygmbr.runs.stored_options import INCIDENTAL_OPTIONS, flatten_options

# Equal to the trainer's, which is not imported because reading results needs no torch.
SELECTION_METRIC = "ndcg@10"
BASELINES = ("popularity", "trending", "visited", "recent")
"""The simple baselines, which every run scores."""
BEST_RUN_NAME = "best"
"""The subdirectory of a search that holds the run of its best trial."""
FULL_VARIANT = "full"
"""The variant of an ablation that removes no component."""


class Benchmark(NamedTuple):
    """What runs must have in common to be comparable."""

    dataset: str
    split: str
    protocol: str
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.dataset}, split {self.split}, protocol {self.protocol}"


@dataclass(frozen=True)
class FinishedRun:
    """A run with `metrics.json`."""

    directory: RunDirectory
    nested_options: dict[str, Any]
    metrics: dict[str, Any]

    @cached_property
    def options(self) -> dict[str, Any]:
        """The options by dotted name, such as `model.dim`."""
        return flatten_options(self.nested_options)

    @property
    def benchmark(self) -> Benchmark:
        dataset, split, protocol = (self.metrics[key] for key in ("dataset", "split", "protocol"))
        return Benchmark(dataset, split, protocol, self.metrics["data"]["fingerprint"])

    @property
    def seed(self) -> int:
        return self.metrics["seed"]

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The options that affect how the model is built and trained, except the seed."""
        return {
            name: value
            for name, value in self.options.items()
            if name.startswith(("model.", "trainer.", "backend"))
            and not name.startswith(INCIDENTAL_OPTIONS)
        }

    @cached_property
    def search(self) -> dict[str, Any] | None:
        """The content of `search.json`, if this is the run of a search's best trial."""
        path = self.directory.path.resolve()
        return RunDirectory(path.parent).read_json("search") if path.name == BEST_RUN_NAME else None

    @property
    def ablation_variant(self) -> str | None:
        """None unless the run is a trial of an ablation experiment."""
        is_ablation = self.options.get("experiment.ablation")
        return self.options["experiment.variant"] if is_ablation else None


@dataclass(frozen=True)
class UnfinishedRun:
    """A run without metrics. `error` is None if it was interrupted or is still running."""

    path: Path
    options: dict[str, Any]
    error: str | None


@dataclass(frozen=True, eq=False)
class RunGroup:
    """Runs with the same benchmark and hyperparameters, one per seed."""

    runs: list[FinishedRun]

    @property
    def model(self) -> str:
        return self.runs[0].metrics["model"]

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return self.runs[0].hyperparameters

    @property
    def search(self) -> dict[str, Any] | None:
        """The `search.json` that selected these hyperparameters, if one did."""
        return next((run.search for run in self.runs if run.search), None)

    def get_values(self, section: str, name: str) -> list[float]:
        """Return `metrics[section][name]` of each run."""
        return [run.metrics[section][name] for run in self.runs]

    def compute_validation_score(self, seeds: set[int] | None = None) -> float:
        """Return the mean `SELECTION_METRIC` over `seeds`, or over all runs if there are none."""
        runs = [run for run in self.runs if not seeds or run.seed in seeds]
        return fmean(run.metrics["validation"][SELECTION_METRIC] for run in runs)

    def format_overrides(self, names: Iterable[str]) -> str:
        """Format the hyperparameters `names` as command-line overrides."""
        values = self.hyperparameters
        return format_overrides({name: values[name] for name in names if name in values})


def find_runs(roots: Iterable[Path]) -> tuple[list[FinishedRun], list[UnfinishedRun]]:
    """Read every run directory under `roots`, at any depth. An archived run must be named."""
    paths: dict[Path, Path] = {}
    for root in roots:
        if not root.is_dir():
            raise PygmbrError(f"{root} is not a directory.")
        files = [*root.rglob("config.json"), *root.rglob("failure.json")]
        directories = (file.parent for file in files)
        # Shorter names first, so that trial 2 of a sweep precedes trial 10.
        for path in sorted(directories, key=lambda path: (path.parent, len(path.name), path)):
            if root in (path, path.parent) or not RunDirectory(path).is_archived:
                paths.setdefault(path.resolve(), path)
    runs = [_read_run(RunDirectory(path)) for path in paths.values()]
    return (
        [run for run in runs if isinstance(run, FinishedRun)],
        [run for run in runs if isinstance(run, UnfinishedRun)],
    )


def group_runs(runs: Iterable[FinishedRun]) -> list[RunGroup]:
    """Group by benchmark and hyperparameters. Of duplicate runs with one seed, keep the first."""
    groups = group_by_key(
        runs, lambda run: (run.benchmark, json.dumps(run.hyperparameters, sort_keys=True))
    )
    groups_by_seed = (group_by_key(group, lambda run: run.seed) for group in groups.values())
    return [RunGroup([by_seed[seed][0] for seed in sorted(by_seed)]) for by_seed in groups_by_seed]


def select_best_group(groups: Sequence[RunGroup]) -> RunGroup:
    """Select by validation score, over the seeds common to all `groups` if there are any."""
    common_seeds = set.intersection(*({run.seed for run in group.runs} for group in groups))
    return max(groups, key=lambda group: group.compute_validation_score(common_seeds))


def find_varying_options(groups: Sequence[RunGroup]) -> list[str]:
    """Return the names of the hyperparameters that have more than one value in `groups`."""
    values: dict[str, set[str]] = {}
    for group in groups:
        for name, value in group.hyperparameters.items():
            values.setdefault(name, set()).add(format_option_value(value))
    return [name for name in values if len(values[name]) > 1]


def group_by_key[T, K: Hashable](elements: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for element in elements:
        groups.setdefault(key(element), []).append(element)
    return groups


def format_overrides(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={format_option_value(value)}" for name, value in values.items())


def format_option_value(value: Any) -> str:
    """Format `value` in the syntax of a command-line override."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _read_run(directory: RunDirectory) -> FinishedRun | UnfinishedRun | None:
    """Return None if the JSON files in `directory` belong to another program."""
    try:
        config, failure = directory.read_json("config"), directory.read_json("failure")
        stored_options = [
            content["options"]
            for content in (config, failure)
            if isinstance(content, dict) and "options" in content
        ]
        if not stored_options:
            return None
        options, metrics = stored_options[0], directory.read_json("metrics")
    except PygmbrError as error:
        return UnfinishedRun(directory.path, {}, str(error))
    if metrics is None:
        return UnfinishedRun(directory.path, flatten_options(options), failure and failure["error"])
    # A run with evaluate=false has no scores to compare.
    return FinishedRun(directory, options, metrics) if "test" in metrics else None
