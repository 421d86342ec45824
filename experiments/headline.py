"""The README's picture: every model's test HR@10 on each data set in a directory of runs.

python experiments/headline.py multirun/all_models experiments/results/headline.svg
"""

import argparse
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from pygmbr.reporting.benchmark import create_benchmark_reports
from pygmbr.reporting.plots import STYLE, draw_bars
from pygmbr.runs.results import find_runs

PANELS = {"hr@10": "all test items", "unvisited/hr@10": "those new to the user"}


def plot_headline(runs: Path) -> Figure:
    reports = create_benchmark_reports(find_runs([runs])[0], list(PANELS))
    # Only a shop log has enough visited test items to tell the two panels apart.
    panels = [
        (report, metric)
        for report in reports
        for metric in PANELS
        if metric == "hr@10" or is_mostly_visited(report.runs[0].metrics["test"])
    ]
    models = list(reports[0].compute_test_scores("hr@10"))
    figure = Figure((3.1 * len(panels), 0.9 + 0.2 * len(models)), layout="constrained")
    (axes_row,) = figure.subplots(1, len(panels), squeeze=False)
    for axes, (report, metric) in zip(axes_row, panels, strict=True):
        scores = report.compute_test_scores(metric)
        draw_bars(axes, {model: scores[model] for model in models})
        axes.set(title=f"{report.benchmark.dataset}: {PANELS[metric]}", xlabel="test HR@10")
        axes.margins(x=0.3, y=0.01)
        axes.label_outer()
    return figure


def is_mostly_visited(test: dict[str, float]) -> bool:
    return test["visited/users"] > test["unvisited/users"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    with mpl.rc_context(STYLE):
        plot_headline(arguments.runs).savefig(arguments.output, metadata={"Date": None})
