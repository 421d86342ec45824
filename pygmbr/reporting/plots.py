"""The plots of one benchmark, each rendered as an SVG element."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pygmbr.reporting.benchmark import BenchmarkReport
from pygmbr.reporting.formats import MeanStd
from pygmbr.runs.results import (
    SELECTION_METRIC,
    RunGroup,
    find_varying_options,
    format_option_value,
    group_by_key,
    select_best_group,
)

_VALIDATION_LABEL, _TEST_LABEL = f"validation {SELECTION_METRIC}", f"test {SELECTION_METRIC}"
_BETA, _GAMMA = "model.beta", "model.gamma"
STYLE: dict[Any, Any] = {
    # Labels are written as SVG text, and `$` in a name starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "pygmbr",
    "font.size": 9,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "legend.frameon": False,
    "lines.markersize": 4,
}

type CaptionedAxes = Iterator[tuple[str, Axes]]


@dataclass(frozen=True)
class Plot:
    caption: str
    svg: str


def render_plots(report: BenchmarkReport) -> list[Plot]:
    plot_functions = (
        _plot_learning_curves,
        _plot_accuracy_against_time,
        _plot_breakdown,
        _plot_sensitivity,
        _plot_heat_maps,
        _plot_ablations,
        _plot_searches,
    )
    with mpl.rc_context(STYLE):
        return [
            Plot(caption, _render_svg(axes))
            for plot_function in plot_functions
            for caption, axes in plot_function(report)
        ]


def draw_bars(axes: Axes, scores: dict[str, MeanStd], value_format: str = "%.4f") -> None:
    means, deviations = _unzip_scores(list(scores.values()))
    bars = axes.barh(list(scores), means, xerr=deviations, color="#6b9fd0")
    axes.bar_label(bars, fmt=value_format, padding=3)
    axes.margins(x=0.15)
    axes.invert_yaxis()


def _plot_learning_curves(report: BenchmarkReport) -> CaptionedAxes:
    histories = {
        group.model: group.runs[0].directory.read_json("history") or []
        for group in report.best_groups
    }
    labels = {f"validation/{SELECTION_METRIC}": _VALIDATION_LABEL, "loss": "training loss"}
    for key, label in labels.items():
        # The losses of different models have no common scale.
        is_relative = key == "loss"
        axes = _create_axes("epoch", f"{label} / first epoch's" if is_relative else label)
        for model_index, (model, history) in enumerate(histories.items()):
            curve = {
                epoch["epoch"]: epoch[key]
                for epoch in history
                if epoch["phase"] == "train" and key in epoch
            }
            if curve:
                values = np.array(list(curve.values()))
                scale = (abs(values[0]) or 1) if is_relative else 1
                axes.plot(list(curve), values / scale, label=model, **_get_line_style(model_index))
        if axes.lines:
            axes.locator_params("x", integer=True, min_n_ticks=1)
            _add_legend(axes)
            yield f"Learning curves: {label}, chosen settings, first seed", axes


def _plot_accuracy_against_time(report: BenchmarkReport) -> CaptionedAxes:
    if not report.best_groups:
        return
    axes = _create_axes("seconds of training", _TEST_LABEL)
    for model_index, group in enumerate(report.best_groups):
        seconds = max(fmean(group.get_values("seconds", "train")), 0.01)
        score = fmean(group.get_values("test", SELECTION_METRIC))
        axes.plot(seconds, score, ms=8, ls="", label=group.model, **_get_line_style(model_index))
    axes.set_xscale("log")
    left, right = axes.get_xlim()
    axes.set_xlim(10 ** np.floor(np.log10(left)), 10 ** np.ceil(np.log10(right)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    _add_legend(axes)
    yield "Accuracy against time", axes


def _plot_breakdown(report: BenchmarkReport) -> CaptionedAxes:
    if not report.user_counts["visited"]:
        return
    for subset, user_count in report.user_counts.items():
        if user_count:
            axes = _create_bar_chart(report.compute_test_scores(f"{subset}/hr@10"), "test hr@10")
            yield f"Held-out items that were {subset} ({user_count:,} users)", axes


def _plot_sensitivity(report: BenchmarkReport) -> CaptionedAxes:
    for model, groups in report.groups_by_model.items():
        option_names = find_varying_options(groups)
        for name in option_names:
            fixed_names = [other for other in option_names if other != name]
            series = _select_series(groups, name, fixed_names)
            if len(series) < 2:
                continue
            labels = [format_option_value(group.hyperparameters[name]) for group in series]
            scores = [
                MeanStd.from_values(group.get_values("validation", SELECTION_METRIC))
                for group in series
            ]
            axes = _create_axes(name, _VALIDATION_LABEL)
            axes.errorbar(labels, *_unzip_scores(scores), capsize=3, marker="o")
            condition = f", at {series[0].format_overrides(fixed_names)}" if fixed_names else ""
            yield f"Sensitivity of {model} to {name}{condition}", axes


def _select_series(groups: list[RunGroup], name: str, fixed_names: list[str]) -> list[RunGroup]:
    """Return the most groups that differ only in the option `name`, sorted by its value.

    Taking the longest series shows all of a sweep that varied one option at a time.
    """
    candidates = group_by_key(
        (group for group in groups if name in group.hyperparameters),
        lambda group: group.format_overrides(fixed_names),
    )
    longest = max(
        candidates.values(),
        key=lambda series: (len(series), select_best_group(series).compute_validation_score()),
    )
    return sorted(longest, key=lambda group: _get_sort_key(group.hyperparameters[name]))


def _plot_heat_maps(report: BenchmarkReport) -> CaptionedAxes:
    for model, groups in report.groups_by_model.items():
        if not {_BETA, _GAMMA} <= set(find_varying_options(groups)):
            continue
        cells = group_by_key(
            groups,
            lambda group: tuple(
                _get_sort_key(group.hyperparameters.get(name)) for name in (_BETA, _GAMMA)
            ),
        )
        betas, gammas = (sorted(set(keys)) for keys in zip(*cells, strict=True))
        scores = np.full((len(gammas), len(betas)), np.nan)
        for (beta, gamma), cell_groups in cells.items():
            score = select_best_group(cell_groups).compute_validation_score()
            scores[gammas.index(gamma), betas.index(beta)] = score
        axes = _create_axes(f"β ({_BETA})", f"γ ({_GAMMA})")
        _draw_heat_map(axes, scores)
        axes.set_xticks(np.arange(len(betas)) + 0.5, [label for _, label in betas])
        axes.set_yticks(np.arange(len(gammas)) + 0.5, [label for _, label in gammas])
        yield f"β × γ for {model}: the best {_VALIDATION_LABEL} over its other options", axes


def _draw_heat_map(axes: Axes, scores: np.ndarray) -> None:
    axes.pcolormesh(scores, cmap="Blues", edgecolor="white")
    dark_threshold = np.nanmin(scores) + 0.6 * (np.nanmax(scores) - np.nanmin(scores))
    for row, column in np.argwhere(np.isfinite(scores)):
        score = scores[row, column]
        color = "white" if score > dark_threshold else "black"
        axes.text(column + 0.5, row + 0.5, f"{score:.4f}", ha="center", va="center", c=color)


def _plot_ablations(report: BenchmarkReport) -> CaptionedAxes:
    for experiment, variants in report.ablations.items():
        scores = {
            variant: MeanStd.from_values(group.get_values("test", SELECTION_METRIC))
            for variant, group in variants.items()
        }
        yield f"Ablation {experiment}", _create_bar_chart(scores, _TEST_LABEL)


def _plot_searches(report: BenchmarkReport) -> CaptionedAxes:
    for model, search in report.searches:
        if len(search["trials"]) > 1:
            yield f"Search of {model}", _create_search_plot(search)
        if len(importances := search["importances"]) > 1:
            shares = {name: MeanStd(importance) for name, importance in importances.items()}
            axes = _create_bar_chart(shares, "share of the total (PED-ANOVA)", "%.2f")
            yield f"Importance of the options of {model}", axes


def _create_search_plot(search: dict[str, Any]) -> Axes:
    axes = _create_axes("trial", _VALIDATION_LABEL)
    trials = group_by_key(search["trials"], lambda trial: trial["state"])
    for state, style in (("complete", "oC0"), ("pruned", "xC7")):
        points = [
            (t["number"], t["score"]) for t in trials.get(state, []) if t["score"] is not None
        ]
        if points:
            axes.plot(*zip(*points, strict=True), style, label=state)
    numbers = [trial["number"] for trial in search["trials"]]
    scores = [
        trial["score"] if trial["state"] == "complete" else np.nan for trial in search["trials"]
    ]
    axes.step(numbers, np.fmax.accumulate(scores), "C0", where="post", lw=1, label="best so far")
    axes.axhline(search["default_score"], c="C1", ls="--", lw=1, label="defaults")
    axes.locator_params("x", integer=True)
    _add_legend(axes)
    return axes


def _create_bar_chart(scores: dict[str, MeanStd], x_label: str, value_format: str = "%.4f") -> Axes:
    axes = _create_axes(x_label, "", height=0.3 + 0.32 * len(scores))
    draw_bars(axes, scores, value_format)
    return axes


def _unzip_scores(scores: Sequence[MeanStd]) -> tuple[list[float], list[float]]:
    return [score.mean for score in scores], [score.deviation or 0 for score in scores]


def _get_sort_key(value: Any) -> tuple[float, str]:
    """Return (number, label), which sorts numbers by value and then other values by label."""
    return value if isinstance(value, int | float) else np.inf, format_option_value(value)


def _get_line_style(model_index: int) -> dict[str, Any]:
    """A model has the same color and marker in every plot."""
    return {"color": f"C{model_index % 10}", "marker": "os^D"[model_index // 10 % 4]}


def _create_axes(x_label: str, y_label: str, height: float = 3.4) -> Axes:
    return Figure((5.4, height)).add_subplot(xlabel=x_label, ylabel=y_label)


def _add_legend(axes: Axes) -> None:
    # Without explicit labels, Matplotlib omits those that start with `_`, as `__main__.Model` does.
    labels = [str(line.get_label()) for line in axes.lines]
    column_count = 1 + len(labels) // 16
    axes.legend(
        axes.lines, labels, loc="upper left", bbox_to_anchor=(1, 1), ncols=column_count, fontsize=8
    )


def _render_svg(axes: Axes) -> str:
    figure, buffer = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    # A tight box widens the image for long model names, where a layout engine shrinks the axes.
    figure.savefig(buffer, format="svg", metadata=metadata, bbox_inches="tight")
    document = buffer.getvalue()
    return document[document.index("<svg") :]
