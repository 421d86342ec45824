"""One LaTeX table across data sets, in the layout of a paper.

It requires booktabs. If the document loads graphicx, it shrinks to fit a narrow page.
"""

from collections.abc import Sequence
from itertools import batched, groupby
from typing import NamedTuple

from pygmbr.reporting.benchmark import BenchmarkReport
from pygmbr.reporting.formats import escape_latex, format_latex_row
from pygmbr.reporting.names import (
    MODEL_ORDER,
    format_dataset_name,
    format_metric_name,
    format_model_names,
)
from pygmbr.reporting.scores import format_confidence
from pygmbr.runs.results import BASELINES

LABEL = "tab:comparison"
_MAX_SCORE_COLUMNS = 8
"""As many as fit the width of a page. Further data sets continue in a block below."""
_DECIMALS = 4
_MISSING = "--"


class _Column(NamedTuple):
    """LaTeX cells: one metric on one data set by model, and the improvement."""

    cells: dict[str, str]
    improvement: str


def format_paper_table(reports: Sequence[BenchmarkReport]) -> str:
    """The reports have the same `metrics`, `reference` and `confidence`."""
    metrics, reference = reports[0].metrics, reports[0].reference
    models = _sort_models({model for r in reports for model in r.scores_by_model}, reference)
    names = {model: escape_latex(name) for model, name in format_model_names(models).items()}
    column_count = len(reports) * len(metrics)
    datasets = [
        (title, [_build_column(report, metric, column_count) for metric in metrics])
        for title, report in zip(_create_titles(reports), reports, strict=True)
    ]
    blocks = [
        _format_block(block, names, metrics, reference)
        for block in batched(datasets, max(1, _MAX_SCORE_COLUMNS // len(metrics)), strict=False)
    ]
    subject = names.get(reference or "", "the best model")
    caption = (
        "Test scores, averaged over seeds. The best is in bold and the second best is underlined. "
        f"The improvement is that of {subject} over the best of the others. "
        f"$^*$ marks that {subject} is better than every other, by paired $t$ intervals over users "
        f"at {escape_latex(format_confidence(reports[0].confidence))} "
        f"with a Bonferroni correction for {column_count} columns."
    )
    lines = [
        r"\begin{table*}",
        r"\centering",
        r"\setlength{\belowcaptionskip}{6pt}",
        rf"\caption{{{caption}}}",
        rf"\label{{{LABEL}}}",
        r"\footnotesize",
        r"\setlength{\tabcolsep}{3pt}",
        r"\providecommand{\resizebox}[3]{#3}",
        "\n\\par\\medskip\n".join(blocks),
        r"\end{table*}",
    ]
    return "\n".join([*lines, ""])


def _sort_models(models: set[str], reference: str | None) -> list[str]:
    """The reference is last, and models outside the zoo precede it."""
    ordered = [model for model in MODEL_ORDER if model in models] + sorted(models - {*MODEL_ORDER})
    return sorted(ordered, key=lambda model: model == reference)


def _create_titles(reports: Sequence[BenchmarkReport]) -> list[str]:
    """Return the data's names, with what tells apart the reports that share one."""
    titles = []
    for report in reports:
        name, benchmark = report.data_name, report.benchmark
        namesakes = [_list_qualifiers(other) for other in reports if other.data_name == name]
        qualifiers: list[str] = []
        for index, qualifier in enumerate(own := _list_qualifiers(report)):
            if any(other[index] != qualifier for other in namesakes):
                qualifiers.append(qualifier)
            namesakes = [other for other in namesakes if other[index] == own[index]]
        title = format_dataset_name(name) if name == benchmark.dataset else name
        titles.append(", ".join(filter(None, [title, *qualifiers])))
    return titles


def _list_qualifiers(report: BenchmarkReport) -> list[str]:
    benchmark, test_start = report.benchmark, report.data.get("test_start") or ""
    return [benchmark.split, benchmark.protocol, test_start[:10], benchmark.fingerprint[:8]]


def _build_column(report: BenchmarkReport, metric: str, column_count: int) -> _Column:
    sign = -1 if metric.startswith("gini") else 1
    means = {model: score.mean for model, score in report.compute_test_scores(metric).items()}
    ranking = sorted(means, key=lambda model: sign * means[model], reverse=True)
    # Scores that print alike share a rank.
    cells = {model: f"{means[model]:.{_DECIMALS}f}" for model in ranking}
    styles = dict(zip(dict.fromkeys(cells.values()), (r"\textbf", r"\underline"), strict=False))
    cells = {
        m: f"{styles[text]}{{{text}}}" if text in styles else text for m, text in cells.items()
    }

    subject = report.reference or next(iter(ranking), None)
    others = [model for model in ranking if model != subject]
    if subject not in means or not others:
        return _Column(cells, _MISSING)
    scores = report.scores_by_model
    intervals = [
        scores[subject].compute_difference(scores[other], metric, report.confidence, column_count)
        for other in others
    ]
    if intervals[0] is not None and all(interval.low > 0 for interval in intervals if interval):
        cells[subject] += r"\rlap{$^*$}"
    if not means[others[0]]:
        return _Column(cells, _MISSING)
    improvement = sign * (means[subject] / means[others[0]] - 1)
    return _Column(cells, rf"${100 * improvement:+.1f}$\%")


def _format_block(
    datasets: Sequence[tuple[str, list[_Column]]],
    names: dict[str, str],
    metrics: Sequence[str],
    reference: str | None,
) -> str:
    width = len(metrics)
    columns = [column for _, dataset_columns in datasets for column in dataset_columns]
    titles = (rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(title)}}}" for title, _ in datasets)
    starts = range(2, 2 + len(columns), width)
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * len(columns)}}}",
        r"\toprule",
        format_latex_row(["", *titles]),
        " ".join(rf"\cmidrule(lr){{{start}-{start + width - 1}}}" for start in starts),
        format_latex_row(
            ["Model", *[escape_latex(format_metric_name(m)) for m in metrics] * len(datasets)]
        ),
    ]
    models = [model for model in names if any(model in column.cells for column in columns)]
    for _, group in groupby(models, lambda model: (model in BASELINES, model == reference)):
        lines.append(r"\midrule")
        lines += [
            format_latex_row([names[model], *(c.cells.get(model, _MISSING) for c in columns)])
            for model in group
        ]
    improvements = format_latex_row(["Improvement", *(column.improvement for column in columns)])
    return "\n".join([*lines, r"\midrule", improvements, r"\bottomrule", r"\end{tabular}}"])
