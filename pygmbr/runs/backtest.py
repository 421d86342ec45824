"""One run per date of `dataset.test_start=[...]`, and the mean and spread of their scores."""

from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

from pygmbr.data.timestamps import format_timestamp, parse_timestamp
from pygmbr.errors import PygmbrError
from pygmbr.runs.config import RunConfig


def is_backtest(config: RunConfig) -> bool:
    return config.evaluate and isinstance(config.dataset["test_start"], list)


def create_window_configs(config: RunConfig) -> dict[str, RunConfig]:
    """Return each test window's run by directory name. A window ends where the next starts."""
    values = config.dataset["test_start"]
    times = sorted({parse_timestamp(value, "dataset.test_start") for value in values})
    if len(times) < 2:
        raise PygmbrError(
            f"dataset.test_start must be one time or a list of several, not {values}."
        )
    starts = [format_timestamp(time) for time in times]
    windows = {}
    for start, end in zip(starts, [*starts[1:], config.dataset["test_end"]], strict=True):
        changes: dict[str, Any] = {
            "dataset": {**config.dataset, "test_start": start, "test_end": end}
        }
        if start != starts[-1]:
            # Only the last window's model is trained for serving.
            changes |= {"fit_whole_log": False, "model_dir": None}
        name = start.removesuffix("T00:00:00").replace(":", "-")
        windows[name] = replace(config, **changes, stored_options=config.stored_options | changes)
    return windows


def summarize_windows(windows: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return `backtest.json`, given each window's `metrics.json` by directory name."""
    runs = list(windows.values())
    return {
        "model": runs[0]["model"],
        "windows": list(windows),
        "test": _summarize_scores([run["test"] for run in runs]),
        "baselines": {
            name: _summarize_scores([run["baselines"][name] for run in runs])
            for name in runs[0]["baselines"]
        },
    }


def _summarize_scores(windows: list[dict[str, float]]) -> dict[str, dict[str, Any]]:
    summary = {}
    for name in windows[0]:
        # A window in which a group has no users has no score for it.
        count_name = "".join(name.rpartition("/")[:2]) + "users"
        values = [w[name] if w[count_name] or name == count_name else None for w in windows]
        scored = [value for value in values if value is not None]
        summary[name] = {
            "mean": fmean(scored) if scored else None,
            "std": stdev(scored) if len(scored) > 1 else None,
            "values": values,
        }
    return summary
