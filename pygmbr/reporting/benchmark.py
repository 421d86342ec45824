"""The runs of one benchmark, and the selection of each model's hyperparameters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from pygmbr.reporting.formats import MeanStd, Row, Table
from pygmbr.reporting.scores import ModelScores, compute_differences
from pygmbr.runs.results import (
    BASELINES,
    FULL_VARIANT,
    Benchmark,
    FinishedRun,
    RunGroup,
    group_by_key,
    group_runs,
    select_best_group,
)


@dataclass(frozen=True)
class BenchmarkReport:
    """The input of one section's tables and plots.

    Attributes:
        metrics: the test metrics to show.
        reference: the model that the others are compared with; by default the best on validation.
        confidence: the simultaneous confidence level of each table's intervals.
    """

    benchmark: Benchmark
    runs: list[FinishedRun]
    metrics: Sequence[str]
    reference: str | None
    confidence: float

    @cached_property
    def groups_by_model(self) -> dict[str, list[RunGroup]]:
        """Ablated variants are excluded, because they do not represent the model."""
        runs = (run for run in self.runs if run.ablation_variant in (None, FULL_VARIANT))
        return group_by_key(group_runs(runs), lambda group: group.model)

    @cached_property
    def best_groups(self) -> list[RunGroup]:
        """The best group of each model, in descending order of validation score."""
        groups = [_select_model_group(groups) for groups in self.groups_by_model.values()]
        groups.sort(key=RunGroup.compute_validation_score, reverse=True)
        if all(_get_resampled_score(g) > -math.inf for g in groups if g.model not in BASELINES):
            groups.sort(key=_get_resampled_score, reverse=True)
        return groups

    @cached_property
    def scores_by_model(self) -> dict[str, ModelScores]:
        """The best groups, then the baselines that have no run of their own."""
        scores = {group.model: ModelScores(group.model, group.runs) for group in self.best_groups}
        for run in self._runs_by_metric_count:
            for model in run.metrics["baselines"]:
                scores.setdefault(model, ModelScores(model, [run]))
        return scores

    @property
    def reference_scores(self) -> ModelScores | None:
        """Those of `reference` if it has a run here, else of the best model on validation."""
        models = [group.model for group in self.best_groups]
        models.sort(key=lambda model: (model != self.reference, model in BASELINES))
        return self.scores_by_model[models[0]] if models else None

    @cached_property
    def ablations(self) -> dict[str, dict[str, RunGroup]]:
        """The best group by experiment and variant, with the full model first."""
        runs = [run for run in self.runs if run.ablation_variant]
        runs.sort(key=lambda run: run.ablation_variant != FULL_VARIANT)
        experiments = group_by_key(runs, lambda run: run.options["experiment.name"])
        return {name: _select_variant_groups(trials) for name, trials in experiments.items()}

    @property
    def searches(self) -> list[tuple[str, dict[str, Any]]]:
        """The model and the `search.json` of each run of a best trial."""
        return [(run.metrics["model"], run.search) for run in self.runs if run.search]

    @property
    def data(self) -> dict[str, Any]:
        return self._runs_by_metric_count[0].metrics["data"]

    @property
    def test_metrics(self) -> dict[str, Any]:
        """One run's test metrics, for the user counts, which are the same in every run."""
        return self._runs_by_metric_count[0].metrics["test"]

    @property
    def data_name(self) -> str:
        """A named data set's name, or the last component of `dataset.path`."""
        if not (path := self.runs[0].options.get("dataset.path")):
            return self.benchmark.dataset
        parts = PurePath(str(path)).parts
        return "/".join(parts[-2:] if "*" in str(path) else parts[-1:]) or str(path)

    @property
    def user_counts(self) -> dict[str, int]:
        """The number of test users with a `visited`, and with an `unvisited`, held-out item."""
        return {name: self.test_metrics[f"{name}/users"] for name in ("visited", "unvisited")}

    def list_groups(self, breakdown: str) -> dict[str, int]:
        """Return the user count of each group with metrics named `<breakdown>/<group>/...`."""
        return {
            name.split("/")[1]: value
            for run in self._runs_by_metric_count
            for name, value in run.metrics["test"].items()
            if name.startswith(f"{breakdown}/") and name.endswith("/users")
        }

    def compute_test_scores(self, metric: str) -> dict[str, MeanStd]:
        """Return `metric` by model, for the models and baselines that have it."""
        scores = {model: s.compute_score(metric) for model, s in self.scores_by_model.items()}
        return {model: score for model, score in scores.items() if score is not None}

    def build_score_rows(self, metrics_by_column: Mapping[str, str]) -> list[Row]:
        """Return a row for each model that has one of the metrics."""
        rows: list[Row] = []
        for model, scores in self.scores_by_model.items():
            cells = {name: scores.compute_score(m) for name, m in metrics_by_column.items()}
            if any(cells.values()):
                rows.append({"model": model, **cells})
        return rows

    def build_comparison(
        self, name: str, metrics_by_column: Mapping[str, str], title_suffix: str = ""
    ) -> Iterator[Table]:
        """Yield the table of the reference minus each other model, if there is a reference."""
        if (reference := self.reference_scores) is None:
            return
        others = [scores for scores in self.scores_by_model.values() if scores is not reference]
        differences, note = compute_differences(
            [(reference, other) for other in others], [*metrics_by_column.values()], self.confidence
        )
        rows: list[Row] = [
            {"against": other.model, **{c: cells.get(m) for c, m in metrics_by_column.items()}}
            for other, cells in zip(others, differences, strict=True)
            if cells
        ]
        yield Table(name, f"{reference.model} minus each other model{title_suffix}", note, rows)

    @cached_property
    def _runs_by_metric_count(self) -> list[FinishedRun]:
        """Descending, since runs of an earlier release have fewer metrics and less metadata."""
        return sorted(self.runs, key=lambda run: -len(run.metrics["test"]))


def create_benchmark_reports(
    runs: list[FinishedRun],
    metrics: Sequence[str],
    reference: str | None = None,
    confidence: float = 0.95,
) -> list[BenchmarkReport]:
    runs_by_benchmark = group_by_key(runs, lambda run: run.benchmark)
    return [
        BenchmarkReport(benchmark, runs_by_benchmark[benchmark], metrics, reference, confidence)
        for benchmark in sorted(runs_by_benchmark)
    ]


def _select_model_group(groups: list[RunGroup]) -> RunGroup:
    """A search on resampled validation pairs takes precedence over the given, biased ones."""
    searched = max(groups, key=_get_resampled_score)
    return searched if _get_resampled_score(searched) > -math.inf else select_best_group(groups)


def _get_resampled_score(group: RunGroup) -> float:
    if group.search is None or not group.search["resampled_validation"]:
        return -math.inf
    return group.search["best_score"]


def _select_variant_groups(runs: list[FinishedRun]) -> dict[str, RunGroup]:
    variants = group_by_key(runs, lambda run: str(run.ablation_variant))
    return {name: select_best_group(group_runs(trials)) for name, trials in variants.items()}
