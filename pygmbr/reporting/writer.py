"""Writing the report's page and table files from run directories."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pygmbr.errors import PygmbrError, create_choice_error
from pygmbr.files import write_atomically
from pygmbr.options import UnitInterval, check_value
from pygmbr.reporting.benchmark import create_benchmark_reports
from pygmbr.reporting.formats import FORMATTERS, Table
from pygmbr.reporting.page import Section, render_page
from pygmbr.reporting.paper import format_paper_table
from pygmbr.reporting.plots import render_plots
from pygmbr.reporting.tables import build_tables, build_unfinished_table
from pygmbr.runs.results import FinishedRun, find_runs


class ReportOutput(NamedTuple):
    table_directory: Path
    tables: list[Table]


def write_report(
    run_directories: Sequence[Path],
    page_path: Path,
    metrics: Sequence[str],
    reference: str | None,
    confidence: float,
) -> ReportOutput:
    """Write the page, and its tables in a sibling directory. See `conf/report.yaml`."""
    if page_path.suffix.lower() not in (".html", ".htm"):
        raise PygmbrError(f"output must be an .html file, not '{page_path}'.")
    check_value("confidence", confidence, UnitInterval)
    finished_runs, unfinished_runs = find_runs(run_directories)
    if not finished_runs and not unfinished_runs:
        raise PygmbrError(f"No runs found in {', '.join(map(str, run_directories))}.")
    _check_metrics(metrics, finished_runs)
    models = sorted({run.metrics["model"] for run in finished_runs})
    if reference is not None and reference not in models:
        raise create_choice_error("reference", reference, models)

    sections = [
        Section(report, build_tables(report), render_plots(report))
        for report in create_benchmark_reports(finished_runs, metrics, reference, confidence)
    ]
    tables = {
        f"{prefix}-{_sanitize_file_stem(table.name)}": table
        for prefix, section in zip(_create_file_prefixes(sections), sections, strict=True)
        for table in section.tables
    }
    unfinished_table = build_unfinished_table(unfinished_runs)
    if unfinished_runs:
        tables["unfinished"] = unfinished_table
    table_directory = page_path.with_name(f"{page_path.stem}_tables")
    _write_tables(table_directory, tables)
    if reports := [section.report for section in sections]:
        _write_text(table_directory / "paper.tex", format_paper_table(reports))
    _write_text(page_path, render_page(sections, unfinished_table))
    return ReportOutput(table_directory, list(tables.values()))


def _check_metrics(metrics: Sequence[str], runs: list[FinishedRun]) -> None:
    if not metrics:
        raise PygmbrError("metrics is empty. Name at least one: 'metrics=[hr@10,ndcg@10]'.")
    available = dict.fromkeys(name for run in runs for name in run.metrics["test"] if "@" in name)
    for metric in metrics:
        if runs and metric not in available:
            raise create_choice_error("metric", metric, available)


def _create_file_prefixes(sections: list[Section]) -> list[str]:
    """Return `<dataset>-<protocol>` per section, with the fingerprint appended on a collision."""
    benchmarks = [section.report.benchmark for section in sections]
    prefixes = [
        _sanitize_file_stem(f"{benchmark.dataset}-{benchmark.protocol}").lower()
        for benchmark in benchmarks
    ]
    counts = Counter(prefixes)
    return [
        prefix if counts[prefix] == 1 else _sanitize_file_stem(f"{prefix}-{benchmark.fingerprint}")
        for prefix, benchmark in zip(prefixes, benchmarks, strict=True)
    ]


def _write_tables(directory: Path, tables_by_stem: dict[str, Table]) -> None:
    for suffix, format_table in FORMATTERS.items():
        for stem, table in tables_by_stem.items():
            _write_text(directory / f"{stem}.{suffix}", format_table(table))
        if "unfinished" not in tables_by_stem:
            (directory / f"unfinished.{suffix}").unlink(missing_ok=True)


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _sanitize_file_stem(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)
