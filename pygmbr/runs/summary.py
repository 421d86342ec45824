"""The text that a run prints."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from pygmbr.data.split import Split

_SUMMARY_METRICS = (
    *("hr@10", "ndcg@10", "recall@10", "mrr@10", "coverage@10", "hr@50"),
    *("visited/hr@10", "unvisited/hr@10", "discovery/hr@10"),
)
_MIN_PAIR_COUNT = 100


def describe_data(name: str, split: Split, sizes: dict[str, Any]) -> str:
    """Describe the events and their split. `events.notes` count the dropped rows by reason."""
    events, task = split.events, split.task
    counts = np.bincount(events.behavior, minlength=len(events.behaviors))
    lines = [
        f"Data: {name}, {len(events):,} rows, {len(events.users):,} users, "
        f"{len(events.items):,} items",
        f"Behaviors: {_format_counts(dict(zip(events.behaviors, counts, strict=True)))}; "
        f"target: {', '.join(task.target)}; excluded from lists: "
        f"{', '.join(task.exclude) or 'none'}",
    ]
    if events.time is not None:
        first, last = np.array([events.time.min(), events.time.max()], "M8[us]").astype("M8[s]")
        lines.append(f"Time span: {first} to {last} UTC")
    lines += [
        f"Split: {task.rule}; {sizes['validation']:,} validation and {sizes['test']:,} test pairs"
        if "test" in sizes
        else "Training once on every event, without scores (evaluate=false)",
        f"Training graph: {sizes['users']:,} users, {sizes['items']:,} items; "
        f"edges: {_format_counts(sizes['train'])}",
        *events.notes,
    ]
    if sizes["below_minimum"]:
        lines.append(f"Dropped {sizes['below_minimum']:,} events below the minimum counts.")
    return "\n".join(lines)


def describe_tuned_settings(dataset_name: str, settings: dict[str, Any]) -> str:
    overrides = " ".join(f"{name}={value}" for name, value in settings.items())
    return f"Tuned settings for {dataset_name} (tuned=false ignores them): {overrides}"


def describe_scores(metrics: dict[str, Any]) -> str:
    """Tabulate the test metrics of the model and the baselines, and their differences."""
    test, data, model = metrics["test"], metrics["data"], metrics["model"]
    rows = {model: test, **metrics["baselines"]}
    epoch = f", epoch {metrics['best_epoch']} of {metrics['epochs']}" if metrics["epochs"] else ""
    # A run of an earlier release has no discovery metrics, replay or intervals.
    columns = {name: name for name in _SUMMARY_METRICS if name in test}
    lines = [
        f"Test scores ({metrics['protocol']}{epoch}, {test['users']:,} users, of whom the model "
        f"knew {test['known/users']:,}: {test['known/users'] / max(test['users'], 1):.0%})",
        *_format_table(rows, columns, lambda scores, name: f"{scores[name]:.4f}"),
    ]
    prefixes = _get_replay_prefixes(test)
    if len(prefixes) > 1:
        lines += [
            "Replay, hr@10 / ndcg@10: with each user's events up to this long before their first "
            "test label",
            *_format_table(
                rows,
                prefixes,
                lambda scores, p: f"{scores[p + 'hr@10']:.4f} / {scores[p + 'ndcg@10']:.4f}",
            ),
        ]
    if "intervals" in metrics:
        lines += [
            f"ndcg@10 of {model} minus each baseline's, with the paired 95% interval",
            *_format_table(
                metrics["intervals"],
                prefixes | {"discovery": "discovery/"},
                lambda intervals, prefix: _format_interval(**intervals[prefix + "ndcg@10"]),
            ),
        ]
    if min(data["validation"], data["test"]) < _MIN_PAIR_COUNT:
        lines.append(
            f"With {data['validation']} validation and {data['test']} test pairs "
            f"(under {_MIN_PAIR_COUNT}), these scores are dominated by noise."
        )
    return "\n".join(lines)


def describe_backtest(summary: dict[str, Any]) -> str:
    """Tabulate the content of `backtest.json`."""
    rows = {summary["model"]: summary["test"], **summary["baselines"]}
    lines = []
    for metric in ("hr@10", "ndcg@10"):
        lines += [
            f"{metric} over {len(summary['windows'])} test windows: mean ± standard deviation",
            *_format_table(
                rows,
                {title: p + metric for title, p in _get_replay_prefixes(summary["test"]).items()},
                lambda scores, name: f"{scores[name]['mean']:.4f} ± {scores[name]['std']:.4f}",
            ),
        ]
    return "\n".join(lines)


def describe_lists(lists: pa.Table) -> str:
    items: dict[str, list[str]] = {}
    for row in lists.to_pylist():
        title = f" {row['title']!r}" if row.get("title") else ""
        items.setdefault(row["user"], []).append(row["item"] + title)
    lines = (f"  {user}: {', '.join(user_items)}" for user, user_items in items.items())
    return "\n".join(["Sample recommendations", *lines])


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _get_replay_prefixes(scores: dict[str, Any]) -> dict[str, str]:
    """Return the metric prefix of the frozen lists and of each lead time, by column title."""
    lead_times = (name.split("/")[1] for name in scores if name.startswith("replay/"))
    return {"frozen": ""} | {lead_time: f"replay/{lead_time}/" for lead_time in lead_times}


def _format_interval(mean: float, low: float | None, high: float | None) -> str:
    return "n/a" if low is None or high is None else f"{mean:+.4f} ± {(high - low) / 2:.4f}"


def _format_table(
    rows: dict[str, Any], columns: dict[str, str], format_cell: Callable[[Any, str], str]
) -> list[str]:
    """Return aligned lines. A cell is `format_cell` of the values of its row and its column."""
    table = [["", *columns]] + [
        [title, *(format_cell(row, column) for column in columns.values())]
        for title, row in rows.items()
    ]
    title_width, *widths = (max(map(len, cells)) for cells in zip(*table, strict=True))
    return [
        "  ".join([title.ljust(title_width), *map(str.rjust, cells, widths, strict=True)])
        for title, *cells in table
    ]
