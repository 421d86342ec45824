"""The `report` command: option handling and console output."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from pygmbr.cli.arguments import StringOptions
from pygmbr.cli.launch import resolve_options
from pygmbr.errors import PygmbrError

STRING_OPTIONS = StringOptions(
    scalars=["output", "reference", "dashboard"], lists=["runs", "metrics"]
)


def run_command(config: DictConfig) -> None:
    options = resolve_options(config)
    if options["dashboard"] is not None:
        _create_dashboard(options["dashboard"])
    if options["runs"]:
        _write_report(options)
    elif options["dashboard"] is None:
        raise PygmbrError("Set runs to a directory of runs, or to a list of them: 'runs=[a,b]'.")


def _create_dashboard(target: str) -> None:
    # Slow imports are deferred, so that an invalid option is rejected immediately.
    from pygmbr.reporting.dashboard import create_dashboard

    print(f"Saved the dashboard: {create_dashboard(target)}")


def _write_report(options: dict[str, Any]) -> None:
    from pygmbr.reporting.formats import format_markdown
    from pygmbr.reporting.writer import write_report

    page_path = Path(options["output"] or "").expanduser()
    table_directory, tables = write_report(
        [Path(directory).expanduser() for directory in _to_list(options["runs"])],
        page_path,
        _to_list(options["metrics"]),
        options["reference"],
        options["confidence"],
    )
    for table in tables:
        if table.name in ("leaderboard", "unfinished"):
            print(format_markdown(table))
    print(f"Wrote {page_path}, and its tables as Markdown, LaTeX and CSV in {table_directory}")


def _to_list(value: str | Sequence[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())
