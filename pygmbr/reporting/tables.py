"""The tables of the report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from pygmbr.reporting.benchmark import BenchmarkReport
from pygmbr.reporting.breakdowns import build_breakdown_tables, build_replay_tables
from pygmbr.reporting.formats import MEAN_STD_NOTE, MeanStd, Row, Table
from pygmbr.reporting.published import PUBLISHED_METRICS, find_published_scores
from pygmbr.reporting.scores import ModelScores, compute_differences
from pygmbr.runs.results import (
    FULL_VARIANT,
    SELECTION_METRIC,
    RunGroup,
    UnfinishedRun,
    find_varying_options,
    format_overrides,
)


def build_tables(report: BenchmarkReport) -> list[Table]:
    """Build the non-empty tables of one benchmark."""
    tables = [
        _build_leaderboard(report),
        *report.build_comparison("comparison", {metric: metric for metric in report.metrics}),
        *build_replay_tables(report),
        _build_published_table(report),
        *build_breakdown_tables(report),
        *(_build_ablation_table(report, experiment) for experiment in report.ablations),
        _build_search_table(report),
        _build_settings_table(report),
    ]
    subject = str(report.benchmark._replace(dataset=report.data_name))
    data_note = " The data is generated." if report.benchmark.dataset == "demo" else ""
    return [
        replace(table, subject=subject, note=table.note + data_note)
        for table in tables
        if table.rows
    ]


def build_unfinished_table(runs: list[UnfinishedRun]) -> Table:
    rows: list[Row] = [
        {
            "folder": str(run.path),
            "model": run.options.get("model.name"),
            "dataset": run.options.get("dataset.name"),
            "state": "failed" if run.error else "unfinished",
            "error": run.error,
        }
        for run in runs
    ]
    note = "These are in no other table. An unfinished run was interrupted or is still running."
    return Table("unfinished", "Unfinished and failed runs", note, rows)


def _build_leaderboard(report: BenchmarkReport) -> Table:
    rows = _build_model_rows(report, report.metrics)
    for best_group in report.best_groups:
        groups = report.groups_by_model[best_group.model]
        row = rows.setdefault(best_group.model, {"model": best_group.model})
        row |= _build_score_cells(best_group, report.metrics) | {
            "train seconds": fmean(best_group.get_values("seconds", "train")),
            "chosen settings": best_group.format_overrides(find_varying_options(groups)),
            "settings tried": len(groups) if len(groups) > 1 else None,
        }
    note = f"{MEAN_STD_NOTE} Settings and the order of rows follow validation {SELECTION_METRIC}."
    if any(group.search and group.search["resampled_validation"] for group in report.best_groups):
        note += " Tuned models were selected on pairs that their search held out of training."
    return Table("leaderboard", "Leaderboard", note, list(rows.values()))


def _build_published_table(report: BenchmarkReport) -> Table:
    measured = _build_model_rows(report, PUBLISHED_METRICS)
    rows: list[Row] = [
        {
            "model": model,
            **{f"quoted {metric}": MeanStd(score) for metric, score in scores.items()},
            **{f"measured {metric}": measured.get(model, {}).get(metric) for metric in scores},
            "source": source,
        }
        for source, model, scores in find_published_scores(report.runs[0])
    ]
    note = "Quoted figures are copied from their source, which chose settings in its own way."
    return Table("published", "Published figures", note, rows)


def _build_ablation_table(report: BenchmarkReport, experiment: str) -> Table:
    variants = report.ablations[experiment]
    rows: list[Row] = [
        {"variant": variant, **_build_score_cells(group, report.metrics)}
        for variant, group in variants.items()
    ]
    note = MEAN_STD_NOTE
    if FULL_VARIANT in variants and len(variants) > 1:
        full_group, *ablated_groups = variants.values()
        option_names = find_varying_options([full_group, *ablated_groups])
        pairs = [(_get_scores(group), _get_scores(full_group)) for group in ablated_groups]
        differences, interval_note = compute_differences(pairs, report.metrics, report.confidence)
        for row, group, cells in zip(rows[1:], ablated_groups, differences, strict=True):
            row |= {f"{metric} minus full": interval for metric, interval in cells.items()}
            row["options"] = group.format_overrides(
                name
                for name in option_names
                if group.hyperparameters.get(name) != full_group.hyperparameters.get(name)
            )
        note = f"{note} {interval_note}"
    return Table(experiment, f"Ablation {experiment}", note, rows)


def _build_search_table(report: BenchmarkReport) -> Table:
    rows: list[Row] = []
    for model, search in report.searches:
        trials = search["trials"]
        state_counts = Counter(trial["state"] for trial in trials)
        best_trial = next(trial for trial in trials if trial["number"] == search["best_trial"])
        rows.append(
            {
                "model": model,
                "trials": len(trials),
                "pruned": state_counts["pruned"],
                "failed": state_counts["failed"] or None,
                "seconds": sum(trial["seconds"] for trial in trials),
                "defaults": MeanStd(search["default_score"]),
                "best": MeanStd(search["best_score"]),
                "best settings": format_overrides(best_trial["values"]),
            }
        )
    note = f"The validation {SELECTION_METRIC} of the first trial, the defaults, and of the best."
    return Table("searches", "Searches", note, rows)


def _build_settings_table(report: BenchmarkReport) -> Table:
    rows: list[Row] = [
        {
            "model": model,
            "settings": group.format_overrides(option_names),
            **_build_score_cells(group, report.metrics),
        }
        for model, groups in report.groups_by_model.items()
        if (option_names := find_varying_options(groups))
        for group in sorted(groups, key=RunGroup.compute_validation_score, reverse=True)
    ]
    note = f"{MEAN_STD_NOTE} Choose by the validation column alone."
    return Table("settings", "Every setting", note, rows)


def _build_model_rows(report: BenchmarkReport, metrics: Sequence[str]) -> dict[str, Row]:
    rows = report.build_score_rows({metric: metric for metric in metrics})
    return {str(row["model"]): row for row in rows}


def _build_score_cells(group: RunGroup, metrics: Sequence[str]) -> Row:
    return {
        **{metric: _get_scores(group).compute_score(metric) for metric in metrics},
        f"validation {SELECTION_METRIC}": MeanStd(group.compute_validation_score()),
        "seeds": len(group.runs),
    }


def _get_scores(group: RunGroup) -> ModelScores:
    return ModelScores(group.model, group.runs)
