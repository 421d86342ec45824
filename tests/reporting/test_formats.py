import csv
import io
import re

from hypothesis import given
from hypothesis import strategies as st

from pygmbr.evaluation.significance import Interval
from pygmbr.reporting.formats import MeanStd, Table, format_csv, format_latex, format_markdown

special_text = st.text('a_|&%$#{}\\~^<>[]*`=+@-\n\r\t ,"', min_size=1).filter(str.strip)


def create_table(name):
    row = {
        "name": name,
        "score": MeanStd.from_values([0.1, 0.3]),
        "gap": Interval(-0.2, -0.3, -0.1),
    }
    return Table("t", "Title", "Note", [row | {"empty": None}])


def test_formats_numbers():
    table = create_table("a_b")
    assert r"| a_b | 0.2000 ± 0.1414 | -0.2000 (-0.3000, -0.1000)\* |" in format_markdown(table)
    assert r"a\_b & 0.2000 $\pm$ 0.1414 & -0.2000 (-0.3000, -0.1000){*} \\" in format_latex(table)
    header, row = format_csv(table).splitlines()
    assert header == "name,score,score deviation,gap,gap low,gap high"
    assert row.endswith(",-0.2,-0.3,-0.1")


def test_markdown_escapes_underscores_at_word_boundaries():
    assert r"| \_\_main\_\_.My_Model |" in format_markdown(create_table("__main__.My_Model"))


@given(special_text)
def test_escapes_special_characters(name):
    table, normalized = create_table(name), " ".join(name.split())

    row = format_markdown(table).splitlines()[4]
    unescaped = re.sub(r"\\.", "", row)
    assert unescaped.count("|") == 4
    assert not set(unescaped) & set("<>[]*`&$")
    assert re.sub(r"\\(.)", r"\1", row).startswith(f"| {normalized} | ")

    cell = format_latex(table).splitlines()[7].partition(" & 0.2000")[0]
    assert not set(re.sub(r"\\text\w+?\{\}|\\[&%$#_{}]|\{[][*]\}", "", cell)) & set("\\&%$#_{}~^[*")

    _, (stored, *_) = csv.reader(io.StringIO(format_csv(table)))
    assert stored.removeprefix("'") == normalized
    assert stored[0] not in "=+-@"
