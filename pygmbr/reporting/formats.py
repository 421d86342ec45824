"""A table and its Markdown, LaTeX and CSV formats. Each format escapes the text of the cells."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from pygmbr.evaluation.significance import Interval

MEAN_STD_NOTE = "Test means, with the standard deviation over seeds where there are several."

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # After a row's `\\`, these would be parsed as its arguments.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$"}
)
# The first character of `--`, of a double quotation mark, and of an inverted `!` or `?`.
_LATEX_LIGATURE = re.compile(r"-(?=-)|'(?=')|[`!?](?=`)")
_WHITESPACE_OR_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
# An underscore between two alphanumeric characters starts no emphasis, and stays unescaped.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class MeanStd:
    """The mean over seeds, and the sample standard deviation if there are several."""

    mean: float
    deviation: float | None = None

    @classmethod
    def from_values(cls, values: Sequence[float]) -> MeanStd:
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)


Cell = str | int | float | MeanStd | Interval | None
Row = dict[str, Cell]


@dataclass(frozen=True)
class Table:
    """`name` ends the stem of the table's files. A row may omit columns.

    `subject` names the data in the caption, for a table that stands outside its section.
    """

    name: str
    title: str
    note: str
    rows: list[Row]
    subject: str = ""

    @property
    def caption(self) -> str:
        return f"{self.title}: {self.subject}" if self.subject else self.title

    @property
    def columns(self) -> list[str]:
        """The columns that have a value in at least one row."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name) not in (None, "") for row in self.rows)]

    def has_cell_type(self, column: str, cell_type: type) -> bool:
        return any(isinstance(row.get(column), cell_type) for row in self.rows)

    def is_text_column(self, column: str) -> bool:
        return self.has_cell_type(column, str)

    def format_rows(self) -> list[list[str]]:
        """Return the rounded, unescaped text of each cell."""
        columns = self.columns
        return [[_format_cell(row.get(name)) for name in columns] for row in self.rows]


def format_markdown(table: Table) -> str:
    header, *rows = (map(_escape_markdown, row) for row in (table.columns, *table.format_rows()))
    alignment = ["---" if table.is_text_column(name) else "--:" for name in table.columns]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in (header, alignment, *rows))
    return f"**{_escape_markdown(table.caption)}**\n\n{lines}\n{_escape_markdown(table.note)}\n"


def format_latex(table: Table) -> str:
    """The result requires the LaTeX package booktabs."""
    header, *rows = (
        format_latex_row(map(escape_latex, row)) for row in (table.columns, *table.format_rows())
    )
    alignment = "".join("l" if table.is_text_column(name) else "r" for name in table.columns)
    caption = escape_latex(f"{table.caption}. {table.note}")
    preamble = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    body = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*preamble, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def format_latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def escape_latex(text: str) -> str:
    escaped = _collapse_whitespace(text).translate(_LATEX_ESCAPES)
    return _LATEX_LIGATURE.sub(r"\g<0>{}", escaped)


def format_csv(table: Table) -> str:
    """Values are unrounded, with one column per field of a `MeanStd` or an `Interval`."""
    columns: dict[str, list] = {}
    for name in table.columns:
        cells = [row.get(name) for row in table.rows]
        columns[name] = [getattr(cell, "mean", cell) for cell in cells]
        for cell_type, field in ((MeanStd, "deviation"), (Interval, "low"), (Interval, "high")):
            if table.has_cell_type(name, cell_type):
                columns[f"{name} {field}"] = [getattr(cell, field, None) for cell in cells]
    buffer = io.StringIO()
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


FORMATTERS: dict[str, Callable[[Table], str]] = {
    "md": format_markdown,
    "tex": format_latex,
    "csv": format_csv,
}


def _format_cell(cell: Cell) -> str:
    match cell:
        case MeanStd(mean, deviation):
            return f"{mean:.4f}" + ("" if deviation is None else f" ± {deviation:.4f}")
        case Interval(mean, low, high):
            return f"{mean:+.4f} ({low:+.4f}, {high:+.4f})" + "*" * cell.excludes_zero
        case float():
            return f"{cell:,.1f}"
        case int():
            return f"{cell:,}"
    return cell or ""


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _collapse_whitespace(text))


def _escape_formula(cell: object) -> object:
    """Prefix `'` to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str):
        return cell
    text = _collapse_whitespace(cell)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _collapse_whitespace(text: str) -> str:
    return _WHITESPACE_OR_CONTROL.sub(" ", text).strip()
