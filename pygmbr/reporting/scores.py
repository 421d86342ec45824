"""The test scores of a model or a baseline, and paired comparisons between two of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pygmbr.errors import PygmbrError
from pygmbr.evaluation.significance import Interval, compute_lift_interval, compute_paired_interval
from pygmbr.reporting.formats import MeanStd, Row
from pygmbr.runs.results import FinishedRun


@dataclass(frozen=True, eq=False)
class ModelScores:
    """One row of a table. `runs` are the model's own, one per seed, or one that scored a baseline.

    A run lacks the metrics that its release did not have, and other lead times than its own.
    """

    model: str
    runs: list[FinishedRun]

    def compute_score(self, metric: str) -> MeanStd | None:
        sections = (
            run.metrics["test"] if self._is_own_run(run) else run.metrics["baselines"][self.model]
            for run in self.runs
        )
        values = [section[metric] for section in sections if metric in section]
        return MeanStd.from_values(values) if values else None

    def read_user_values(self, metric: str) -> list[pa.Table]:
        """Return the columns `user` and `metric` of each run that stores them."""
        tables = []
        for run in self.runs:
            if self._is_own_run(run):
                table = read_columns(run.directory.path / "test_per_user.parquet", ["user", metric])
            elif (path := run.directory.path / "baselines_per_user.parquet").exists():
                table = read_columns(path, ["baseline", "user", metric])
                table = table.filter(pc.field("baseline") == self.model)
            else:
                continue
            if metric in table.column_names:
                tables.append(table)
        return tables

    def compute_difference(
        self, other: ModelScores, metric: str, confidence: float, comparison_count: int = 1
    ) -> Interval | None:
        """Return the interval of `self - other`, or None without per-user values of both."""
        first, second = self.read_user_values(metric), other.read_user_values(metric)
        if not first or not second:
            return None
        return compute_paired_interval(first, second, metric, comparison_count, confidence)

    def compute_lift(self, other: ModelScores, metric: str, confidence: float) -> Interval | None:
        """Return the interval of `self / other - 1`, or None if it is unknown or unbounded."""
        first, second = self.read_user_values(metric), other.read_user_values(metric)
        return (
            compute_lift_interval(first, second, metric, confidence) if first and second else None
        )

    def _is_own_run(self, run: FinishedRun) -> bool:
        return run.metrics["model"] == self.model


def compute_differences(
    pairs: Sequence[tuple[ModelScores, ModelScores]], metrics: Sequence[str], confidence: float
) -> tuple[list[Row], str]:
    """Return the intervals of `first - second` for each pair, and a table's note on them."""
    cells = [
        (index, metric)
        for index, pair in enumerate(pairs)
        for metric in metrics
        if all(scores.read_user_values(metric) for scores in pair)
    ]
    rows: list[Row] = [{} for _ in pairs]
    for index, metric in cells:
        first, second = pairs[index]
        rows[index][metric] = first.compute_difference(second, metric, confidence, len(cells))
    return rows, (
        f"Differences on test, with {format_confidence(confidence)} paired t intervals over users, "
        f"corrected for {len(cells)} comparisons (Bonferroni). A star marks one that excludes zero."
    )


def format_confidence(confidence: float) -> str:
    return f"{confidence * 100:g}%"


def read_columns(path: Path, names: list[str]) -> pa.Table:
    """Return those of the columns `names` that a Parquet file has."""
    try:
        with path.open("rb") as file:
            return pq.ParquetFile(file).read(names)
    except (OSError, pa.ArrowException) as error:
        raise PygmbrError(f"Could not read {path}: {error}") from error
