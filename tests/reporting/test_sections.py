"""A section's heading, opening sentences, breakdowns and searches."""

import csv
import html
import json
import re
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy import stats

import pygmbr
import pygmbr.report
import pygmbr.tune
from pygmbr.data.demo import events_table
from pygmbr.runs.results import BASELINES
from tests.runs.commands import read_json, run_command

TITLE = "=<script>alert(1)</script> & 50% off"


@pytest.fixture(scope="module")
def shop_directory(tmp_path_factory):
    """A search on a log with times and item titles, and its report."""
    directory = tmp_path_factory.mktemp("shop")
    events = events_table(pygmbr.generate_events(users=300, items=60))
    # The latest events are those of users whom training does not know.
    events = events.sort_by("timestamp")
    users = events[0].to_pylist()
    users[-100:] = [f"new {user}" for user in users[-100:]]
    events = events.set_column(0, events.column_names[0], pa.array(users))
    items = [f"i{number}" for number in range(60)]
    titles = pa.table({"item": items, "title": [f"{TITLE} {item}" for item in items]})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        pyarrow.csv.write_csv(events, "my shop.csv")
        pyarrow.csv.write_csv(titles, "items.csv")
        data = ["dataset=file", "dataset.path=my shop.csv", "dataset.items=items.csv"]
        search = ["model=mfbpr", "trial_count=8", "trainer.max_epochs=1", "fit_whole_log=false"]
        run_command(*data, *search, "protocol=holdout", "output_dir=out", entry_point=pygmbr.tune)
        run_command("runs=out", entry_point=pygmbr.report)
    return directory


@pytest.fixture
def metrics(shop_directory):
    return read_json(shop_directory / "out/mfbpr/best", "metrics")


def read_table(directory, name):
    text = (directory / f"report_tables/file-holdout-{name}.csv").read_text()
    return list(csv.DictReader(text.splitlines()))


def find_text(page, tag):
    return html.unescape(re.search(f"<{tag}>(.*?)</", page.read_text())[1])


def test_section_opens_with_the_data_and_the_lift(shop_directory, metrics):
    page, test = shop_directory / "report.html", metrics["test"]
    first_date, last_date = (metrics["data"][name][:10] for name in ("first_time", "last_time"))
    heading = f"my shop.csv, {first_date} to {last_date}, {test['users']} scored users"
    assert find_text(page, "h2") == heading
    score, name = max((scores["ndcg@10"], name) for name, scores in metrics["baselines"].items())
    lift = f"{name}, the best simple baseline: a lift of {test['ndcg@10'] / score - 1:+.1%} (95% "
    opening = find_text(page, 'p class="lead"')
    assert lift in opening
    assert test["known/users"] < test["users"]
    assert f"{test['known/users']} of the {test['users']} scored users" in opening


def test_baselines_have_paired_intervals_without_runs(shop_directory):
    run, metric = shop_directory / "out/mfbpr/best", "replay/1h/ndcg@10"
    assert {row["against"] for row in read_table(shop_directory, "comparison")} == {*BASELINES}
    rows = {row["against"]: row for row in read_table(shop_directory, "replay_comparison")}
    model = pq.read_table(run / "test_per_user.parquet")
    recent = pq.read_table(
        run / "baselines_per_user.parquet", filters=[("baseline", "=", "recent")]
    )
    paired = stats.ttest_rel(
        *(table.sort_by("user")[metric].to_numpy() for table in (model, recent))
    )
    # Four baselines, each frozen and at three lead times.
    expected = paired.confidence_interval(1 - 0.05 / 16)
    assert [float(rows["recent"][f"1h {end}"]) for end in ("low", "high")] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("table", "column_prefix", "metric"),
    [
        ("replay", "frozen hr@10", "hr@10"),
        ("replay", "1m ndcg@10", "replay/1m/ndcg@10"),
        ("history_length", "0 (", "history_length/0/ndcg@10"),
        ("item_popularity", "tail (", "item_popularity/tail/ndcg@10"),
        ("diversity", "gini@10", "gini@10"),
        ("diversity", "coverage@10", "coverage@10"),
    ],
)
def test_breakdown_has_the_model_and_baselines(
    shop_directory, metrics, table, column_prefix, metric
):
    rows = read_table(shop_directory, table)
    column = next(name for name in rows[0] if name.startswith(column_prefix))
    sections = {"mfbpr": metrics["test"], **metrics["baselines"]}
    expected = {model: scores[metric] for model, scores in sections.items()}
    assert {row["model"]: float(row[column]) for row in rows} == expected


def test_top_items_have_titles_as_text(shop_directory):
    run = shop_directory / "out/mfbpr/best"
    lists, labels = (
        pq.read_table(run / f"test_{n}.parquet").to_pylist() for n in ("top_k", "labels")
    )
    listed = {(row["user"], row["item"]) for row in lists if row["rank"] <= 10}
    list_counts = Counter(item for _, item in listed)
    hit_counts = Counter(row["item"] for row in labels if (row["user"], row["item"]) in listed)
    rows = read_table(shop_directory, "top_items")
    assert [int(row["lists"]) for row in rows] == [n for _, n in list_counts.most_common(10)]
    for row in rows:
        assert (row["title"], int(row["hits"])) == (
            f"'{TITLE} {row['item']}",
            hit_counts[row["item"]],
        )
    page = (shop_directory / "report.html").read_text()
    assert html.escape(TITLE) in page and "<script" not in page


def test_search_and_importance_are_shown(shop_directory, metrics):
    (row,) = read_table(shop_directory, "searches")
    assert (row["trials"], float(row["best"])) == ("8", metrics["validation"]["ndcg@10"])
    page = (shop_directory / "report.html").read_text()
    assert "Search of mfbpr" in page
    assert ">trainer.lr</text>" in page[page.index("Importance of the options of mfbpr") :]


def test_resampled_validation_outranks_the_biased_one(add_run, build_tables, runs_directory):
    add_run("a", 0.9, 0.1, options={"beta": 0.1})
    for model, biased_score, resampled_score in (("a", 0.2, 0.3), ("bb", 0.1, 0.4)):
        run = add_run(model, biased_score, 0.5, options={"beta": 0.5})
        shutil.move(run, runs_directory / model / "best")
        search = {
            "resampled_validation": True,
            "best_trial": 0,
            "best_score": resampled_score,
            "default_score": resampled_score,
            "trials": [{"number": 0, "state": "complete", "seconds": 1.0, "values": {}}],
        }
        (runs_directory / model / "search.json").write_text(json.dumps(search))
    leaderboard = build_tables()["shop-holdout-leaderboard"]
    assert [(row["model"], row["ndcg@10"]) for row in leaderboard[:2]] == [
        ("bb", "0.5"),
        ("a", "0.5"),
    ]
