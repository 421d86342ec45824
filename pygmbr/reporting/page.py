"""The report as one HTML page without scripts or external resources."""

from pathlib import Path
from typing import NamedTuple

import jinja2

from pygmbr.reporting import summary
from pygmbr.reporting.benchmark import BenchmarkReport
from pygmbr.reporting.formats import Table
from pygmbr.reporting.plots import Plot


class Section(NamedTuple):
    report: BenchmarkReport
    tables: list[Table]
    plots: list[Plot]


def render_page(sections: list[Section], unfinished: Table) -> str:
    template = jinja2.Template(
        Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(sections=sections, unfinished=unfinished, summary=summary)
