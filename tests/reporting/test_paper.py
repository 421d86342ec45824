"""The table across data sets, and the compilation of every LaTeX file."""

import json
import shutil
import subprocess

import pytest

from pygmbr.defaults import ZOO_CLASS_NAMES
from pygmbr.reporting.names import MODEL_ORDER

LATEX_MARKUP = r"\input{x}&50%_#1^^5c$~a--b[c]"


@pytest.fixture
def build_paper_rows(build_tables, tmp_path):
    """Return the cells of each row of `paper.tex` by its first."""

    def build_paper_rows(**options):
        build_tables(**{"metrics": "ndcg@10"} | options)
        lines = (tmp_path / "report_tables/paper.tex").read_text().splitlines()
        rows = [line.removesuffix(r" \\").split(" & ") for line in lines if " & " in line]
        return {name: cells for name, *cells in rows}

    return build_paper_rows


@pytest.fixture
def two_datasets(add_run):
    for dataset, scores in {"tmall": (0.3, 0.2, 0.1), "yelp": (0.2, 0.201, None)}.items():
        for model, score in zip(("bcipm", "mbcgcn", "mfbpr"), scores, strict=True):
            if score is not None:
                add_run(model, 0.1, score, dataset=dataset)


def test_every_zoo_model_has_a_row_position():
    assert sorted(MODEL_ORDER) == sorted(ZOO_CLASS_NAMES)


def test_best_is_bold_second_is_underlined_and_significance_is_marked(
    two_datasets, build_paper_rows
):
    assert list(build_paper_rows().items()) == [
        ("", [r"\multicolumn{1}{c}{Tmall}", r"\multicolumn{1}{c}{Yelp}"]),
        ("Model", ["NDCG@10", "NDCG@10"]),
        ("Popularity", ["0.0100", "0.0100"]),
        ("MF-BPR", ["0.1000", "--"]),
        ("MB-CGCN", [r"\underline{0.2000}", r"\textbf{0.2010}"]),
        ("BCIPM", [r"\textbf{0.3000}\rlap{$^*$}", r"\underline{0.2000}"]),
        ("Improvement", [r"$+50.0$\%", r"$+0.5$\%"]),
    ]


def test_improvement_is_that_of_the_reference(two_datasets, build_paper_rows):
    rows = build_paper_rows(reference="mfbpr")
    assert list(rows)[-2:] == ["MF-BPR", "Improvement"]
    assert rows["Improvement"] == [r"$-66.7$\%", "--"]
    assert "*" not in str(rows)


def test_lower_gini_is_better(add_run, build_paper_rows):
    for model, gini in (("bcipm", 0.8), ("mfbpr", 0.4)):
        path = add_run(model, 0.1, 0.1) / "metrics.json"
        metrics = json.loads(path.read_text())
        metrics["test"]["gini@10"] = gini
        path.write_text(json.dumps(metrics))
    rows = build_paper_rows(metrics="gini@10")
    assert (rows["MF-BPR"], rows["Improvement"]) == ([r"\textbf{0.4000}"], [r"$+50.0$\%"])


def test_equal_names_are_told_apart(add_run, build_paper_rows):
    add_run("first.Model", 0.1, 0.1)
    add_run("second.Model", 0.1, 0.1, protocol="refit")
    add_run("shop.models.Ranker", 0.1, 0.1, protocol="refit", fingerprint="f1")
    rows = build_paper_rows()
    assert {"first.Model", "second.Model", "Ranker"} < set(rows)
    titles = [cell.removeprefix(r"\multicolumn{1}{c}") for cell in rows[""]]
    assert titles == ["{Shop, holdout}", "{Shop, refit, f0}", "{Shop, refit, f1}"]


@pytest.mark.extras
def test_latex_compiles_and_prints_names_as_text(two_datasets, add_run, build_tables, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdflatex or pdftotext is not on PATH.")
    for dataset in ("taobao", "ml10m", "shop"):
        add_run("cascadingrank", 0.1, 0.1, dataset=dataset)
    add_run(LATEX_MARKUP, 0.1, 0.1, dataset="file", dataset_options={"path": LATEX_MARKUP})
    build_tables()

    def compile_tables(pattern, packages):
        paths = sorted(tmp_path.glob(f"report_tables/{pattern}.tex"))
        inputs = "".join(rf"\input{{report_tables/{path.name}}}\clearpage " for path in paths)
        preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}"
        (tmp_path / "main.tex").write_text(rf"{preamble}\begin{{document}}{inputs}\end{{document}}")
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
        return result.stdout

    compile_tables("*", "booktabs")
    assert "Overfull" not in compile_tables("paper", "booktabs,graphicx")
    assert r"\newlabel{tab:comparison}" in (tmp_path / "main.aux").read_text()
    text = subprocess.check_output(["pdftotext", "main.pdf", "-"], cwd=tmp_path, text=True)
    assert text.count("input{x}&50%") == text.count("a--b[c]") == 2
