"""The directory of a sweep: each trial's subdirectory, its error, and the best trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from pygmbr.files import write_json
from pygmbr.runs.directory import RunDirectory
from pygmbr.runs.results import (
    SELECTION_METRIC,
    find_runs,
    find_varying_options,
    group_by_key,
    group_runs,
    select_best_group,
)


@dataclass(frozen=True)
class SweepDirectory:
    """`points.json` maps each trial's overrides to its subdirectory (`folder`) and last error."""

    path: Path

    def assign_directory(self, trial: str, job_number: int) -> Path:
        """A trial keeps its first directory, even if added values change its `job_number`."""
        with self._update_trials() as trials:
            entry = trials.setdefault(trial, {})
            assigned = {other.get("folder") for other in trials.values()}
            entry.setdefault(
                "folder", next(str(n) for n in count(job_number) if str(n) not in assigned)
            )
        return self.path / entry["folder"]

    def record_error(self, trial: str, error: str) -> None:
        with self._update_trials() as trials:
            trials.setdefault(trial, {})["error"] = error

    def clear_errors(self) -> None:
        if self.get_errors():
            with self._update_trials() as trials:
                for entry in trials.values():
                    entry.pop("error", None)

    def get_errors(self) -> dict[str, str]:
        return {trial: e["error"] for trial, e in self._read_trials().items() if "error" in e}

    def describe_best_trials(self) -> str:
        """Describe the best trial on validation for each data set, split and protocol."""
        runs, _ = find_runs([self.path])
        lines = [f"{len(runs)} finished runs in {self.path}"]
        for benchmark, benchmark_runs in group_by_key(runs, lambda run: run.benchmark).items():
            groups = group_runs(benchmark_runs)
            best_group = select_best_group(groups)
            names = find_varying_options(
                [group for group in groups if group.model == best_group.model]
            )
            overrides = f"model={best_group.model} {best_group.format_overrides(names)}"
            score = best_group.compute_validation_score()
            lines += [
                f"Best on validation ({benchmark}): {overrides}",
                f"  validation {SELECTION_METRIC} {score:.4f}, in "
                + ", ".join(str(run.directory.path) for run in best_group.runs),
            ]
        return "\n".join(line.rstrip() for line in lines)

    def _read_trials(self) -> dict[str, dict[str, Any]]:
        return RunDirectory(self.path).read_json("points") or {}

    @contextmanager
    def _update_trials(self) -> Iterator[dict[str, dict[str, Any]]]:
        with FileLock(self.path / ".points.lock"):
            trials = self._read_trials()
            yield trials
            write_json(self.path / "points.json", trials)
