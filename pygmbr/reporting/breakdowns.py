"""The tables of scores by lead time, by group of users or items, and beyond accuracy."""

from collections.abc import Iterator

import pyarrow.compute as pc

from pygmbr.reporting.benchmark import BenchmarkReport
from pygmbr.reporting.formats import MEAN_STD_NOTE, Row, Table
from pygmbr.reporting.scores import read_columns
from pygmbr.runs.results import SELECTION_METRIC

_CUTOFF = 10
_HEADLINE_METRICS = (f"hr@{_CUTOFF}", f"ndcg@{_CUTOFF}")
_TOP_ITEM_COUNT = 10


def build_replay_tables(report: BenchmarkReport) -> Iterator[Table]:
    prefixes = {"frozen": ""} | {name: f"replay/{name}/" for name in report.list_groups("replay")}
    if len(prefixes) == 1:
        return
    columns = {
        f"{name} {metric}": prefix + metric
        for metric in _HEADLINE_METRICS
        for name, prefix in prefixes.items()
    }
    note = (
        f"{MEAN_STD_NOTE} A frozen list is that of the cut-off. Replay adds the user's own events "
        "up to this long before their first test label. At a lead time of minutes, it mostly finds "
        "items that are already being bought."
    )
    yield Table("replay", "Frozen and replay scores", note, report.build_score_rows(columns))
    columns = {name: prefix + SELECTION_METRIC for name, prefix in prefixes.items()}
    yield from report.build_comparison("replay_comparison", columns, f", replay {SELECTION_METRIC}")


def build_breakdown_tables(report: BenchmarkReport) -> Iterator[Table]:
    yield from _build_visited_table(report)
    yield _build_group_table(
        report,
        "history_length",
        "By history length",
        "Users are grouped by their number of distinct training items, in any behavior.",
    )
    yield _build_group_table(
        report,
        "item_popularity",
        "By item popularity",
        "Held-out items are grouped by their training events: head, middle and tail each have a "
        "third of the events, and a new item has none.",
    )
    yield _build_diversity_table(report)
    yield from _build_top_item_table(report)


def _build_visited_table(report: BenchmarkReport) -> Iterator[Table]:
    user_counts = report.user_counts
    if not user_counts["visited"]:
        return
    metrics = [
        f"{subset}/{metric}"
        for subset, user_count in user_counts.items()
        if user_count
        for metric in _HEADLINE_METRICS
    ]
    note = (
        f"{MEAN_STD_NOTE} Held-out items that the user had touched in another behavior "
        f"({user_counts['visited']:,} users), and had not ({user_counts['unvisited']:,} users)."
    )
    rows = report.build_score_rows({metric: metric for metric in metrics})
    yield Table("breakdown", "Visited and unvisited items", note, rows)


def _build_group_table(report: BenchmarkReport, name: str, title: str, description: str) -> Table:
    columns = {
        f"{group} ({user_count:,} users)": f"{name}/{group}/{SELECTION_METRIC}"
        for group, user_count in report.list_groups(name).items()
        if user_count
    }
    note = f"{MEAN_STD_NOTE} {description}"
    return Table(name, f"{title}, {SELECTION_METRIC}", note, report.build_score_rows(columns))


def _build_diversity_table(report: BenchmarkReport) -> Table:
    metrics = [f"coverage@{_CUTOFF}", f"gini@{_CUTOFF}"]
    if report.test_metrics.get("discovery/users"):
        metrics += [f"discovery/{metric}" for metric in _HEADLINE_METRICS]
    note = (
        f"{MEAN_STD_NOTE} Coverage is the share of the items that are in any list. Gini is 0 if "
        "all items are listed equally often, and approaches 1 if few are. Discovery limits labels "
        "and lists to items that the user has not touched."
    )
    rows = report.build_score_rows({metric: metric for metric in metrics})
    return Table("diversity", "Coverage, concentration and discovery", note, rows)


def _build_top_item_table(report: BenchmarkReport) -> Iterator[Table]:
    """The reference's most recommended items, if the data has item titles."""
    if (reference := report.reference_scores) is None:
        return
    path = reference.runs[0].directory.path
    if not (path / "item_titles.parquet").exists():
        return
    lists = read_columns(path / "test_top_k.parquet", ["user", "item", "rank"])
    lists = lists.filter(pc.field("rank") <= _CUTOFF)
    labels = read_columns(path / "test_labels.parquet", ["user", "item"])
    hits = lists.join(labels, ["user", "item"], join_type="inner")
    titles = read_columns(path / "item_titles.parquet", ["item", "title"])
    top_items = (
        lists.group_by("item")
        .aggregate([("user", "count")])
        .join(hits.group_by("item").aggregate([("rank", "count")]), "item")
        .join(titles, "item")
        .sort_by([("user_count", "descending"), ("item", "ascending")])
    )
    rows: list[Row] = [
        {
            "item": item["item"],
            "title": item["title"],
            "lists": item["user_count"],
            "hits": item["rank_count"] or 0,
        }
        for item in top_items[:_TOP_ITEM_COUNT].to_pylist()
    ]
    note = (
        f"The number of frozen top-{_CUTOFF} test lists that have the item, and of hits among them."
    )
    yield Table("top_items", f"Most recommended items of {reference.model}", note, rows)
