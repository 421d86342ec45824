"""What a run stores and prints of its evaluation."""

import re
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pygmbr
from pygmbr.data.events import Part
from tests.evaluation.reference import compute_scores, select_metrics
from tests.helpers import get_held_out_set
from tests.runs.commands import SMALL_DEMO, read_json, run_command

TIMED_RUN = [*SMALL_DEMO, "split=time", "protocol=refit"]
BASELINES = ["popularity", "trending", "visited", "recent"]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("rule", "prefixes"),
    [("time", ["replay/1d/", "replay/1h/", "replay/1m/"]), ("leave_one_out", [])],
)
def test_intervals_match_paired_t_test_on_stored_values(rule, prefixes, capsys):
    run_command(*SMALL_DEMO, f"split={rule}", "model=ease", "output_dir=out")
    metrics, printed = read_json("out", "metrics"), capsys.readouterr().out
    tested = pd.read_parquet("out/test_per_user.parquet").set_index("user")
    baselines = pd.read_parquet("out/baselines_per_user.parquet").set_index(["baseline", "user"])
    names = {p + m for p in ["", "discovery/", *prefixes] for m in ("hr@10", "ndcg@10")}
    assert list(metrics["intervals"]) == list(metrics["baselines"]) == BASELINES
    for baseline, intervals in metrics["intervals"].items():
        assert set(intervals) == names
        for name in (name for name in names if "ndcg" in name):
            first, second = tested[name].dropna(), baselines.loc[baseline, name].dropna()
            assert second.mean() == pytest.approx(metrics["baselines"][baseline][name])
            low, high = stats.ttest_rel(first, second[first.index]).confidence_interval()
            expected = {"mean": first.mean() - second.mean(), "low": low, "high": high}
            assert intervals[name] == pytest.approx(expected)
            assert f"{expected['mean']:+.4f} ± {(high - low) / 2:.4f}" in printed
    assert ("Replay" in printed) == bool(prefixes)


@pytest.mark.parametrize("protocol", ["holdout", "refit"])
def test_baselines_equal_their_own_fits(protocol):
    run_command(*SMALL_DEMO, "split=time", f"protocol={protocol}", "model=ease", "output_dir=out")
    split = pygmbr.load_dataset("demo", "time", users=60, items=40)
    for name, scores in read_json("out", "metrics")["baselines"].items():
        assert scores == pygmbr.evaluate(pygmbr.fit(name, split, protocol), split)


def test_labels_dates_and_known_users_are_stored(capsys):
    options = {
        "users": 60,
        "items": 40,
        "validation_start": "2024-01-04",
        "test_start": "2024-03-01",
    }
    run_command("model=recent", *(f"dataset.{n}={v}" for n, v in options.items()), "output_dir=out")
    split, data = pygmbr.load_dataset("demo", **options), read_json("out", "metrics")["data"]
    labels = list(pd.read_parquet("out/test_labels.parquet").itertuples(index=False))
    assert sorted(labels) == sorted(get_held_out_set(split, Part.TEST))
    users = {label.user for label in labels}
    known_count = len(users & set(split.graph().events.users.ids.to_pylist()))
    assert 0 < data["known_test_users"] == known_count < data["test_users"] == len(users)
    assert f"{len(users)} users, of whom the model knew {known_count}" in capsys.readouterr().out
    assert (data["validation_start"], data["test_start"]) == (
        "2024-01-04T00:00:00",
        "2024-03-01T00:00:00",
    )
    assert np.datetime64(data["last_time"], "us").astype(int) == split.events.time.max()


def test_repeat_purchases_are_hits():
    rows = [(f"u{n % 10}", f"i{n % 10}", "buy", 1_700_000_000 + n) for n in range(100)]
    pd.DataFrame(rows, columns=["user", "item", "behavior", "time"]).to_csv("log.csv", index=False)
    run_command(
        "model=recent",
        "dataset=file",
        "dataset.path=log.csv",
        "dataset.exclude=[]",
        "output_dir=out",
    )
    test = read_json("out", "metrics")["test"]
    assert (test["users"], test["mrr@10"], test["discovery/users"]) == (10, 1, 0)


def test_baseline_lists_are_row_of_every_table(capsys):
    lists = {f"u{user}": [f"i{(user + n) % 40}" for n in range(10)] for user in range(60)}
    rows = [(user, item, rank) for user in lists for rank, item in enumerate(lists[user], 1)]
    pd.DataFrame(rows, columns=["user", "item", "rank"]).to_csv("shop lists.csv", index=False)
    run_command(*TIMED_RUN, "model=ease", "baseline_lists=shop lists.csv", "output_dir=out")
    metrics = read_json("out", "metrics")
    labels = list(pd.read_parquet("out/test_labels.parquet").itertuples(index=False))
    expected = compute_scores(lists, labels) | compute_scores(lists, labels, "replay/1h/")
    assert select_metrics(metrics["baselines"]["lists"], expected) == pytest.approx(expected)
    difference = metrics["intervals"]["lists"]["hr@10"]["mean"]
    assert difference == pytest.approx(metrics["test"]["hr@10"] - expected["hr@10"])
    assert len(re.findall("^lists ", capsys.readouterr().out, re.MULTILINE)) == 3


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("baseline_lists=missing.csv", "No file at 'missing.csv'.*baseline_lists"),
        ("replay_lead_times=[1week]", "replay_lead_times must"),
        ("dataset.test_start=[2024-03-01]", "list of several"),
        ("dataset.test_end=2020-01-01", "No event is earlier"),
        ("model_dir=s3://bucket/model", "local or mounted path"),
        ("evaluate=no", "true or false"),
    ],
)
def test_invalid_option_fails_before_training(argument, message, monkeypatch):
    monkeypatch.setattr("pygmbr.training.trainer.Trainer.run", None)
    with pytest.raises(SystemExit, match=message):
        run_command(*TIMED_RUN, "model=ease", argument)


def test_backtest_scores_consecutive_windows(capsys):
    starts = ["2024-02-15", "2024-03-01", "2024-03-15"]
    argument = f"dataset.test_start=[{','.join(reversed(starts))}]"
    run_command(*TIMED_RUN, "model=ease", argument, "output_dir=out", "model_dir=served")
    summary, printed = read_json("out", "backtest"), capsys.readouterr().out
    assert summary["windows"] == starts and printed.count("Published") == 1

    windows = [pd.read_parquet(Path("out", start, "test_labels.parquet")) for start in starts]
    whole = pygmbr.load_dataset("demo", users=60, items=40, test_start=starts[0])
    labels = pd.concat(windows).itertuples(index=False)
    assert sorted(labels) == sorted(get_held_out_set(whole, Part.TEST))
    runs = [read_json(Path("out", start), "metrics") for start in starts]
    values = [run["test"]["replay/1h/ndcg@10"] for run in runs]
    expected = {"mean": fmean(values), "std": stdev(values), "values": values}
    assert summary["test"]["replay/1h/ndcg@10"] == expected
    assert f"{fmean(values):.4f} ± {stdev(values):.4f}" in printed
    assert summary["test"]["history_length/100+/hr@10"]["mean"] is None
    assert list(summary["baselines"]) == BASELINES


def test_run_with_one_test_user_and_no_validation_pair_has_unbounded_intervals(capsys):
    Path("pairs").mkdir()
    Path("pairs/buy.txt").write_text("u a\nv b\nw b\n")
    Path("pairs/test.txt").write_text("u b\n")
    run_command("model=ease", "dataset=folder", "dataset.path=pairs", "output_dir=out")
    interval = read_json("out", "metrics")["intervals"]["popularity"]["hr@10"]
    assert interval == {"mean": 0, "low": None, "high": None}
    assert "n/a" in capsys.readouterr().out
