import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from pygmbr.defaults import list_choices, load_group_defaults
from pygmbr.errors import PygmbrError
from pygmbr.reporting import published
from pygmbr.runs import results
from pygmbr.training import trainer

MARKUP = "<img src=x onerror=alert(1)>$\\frac$</svg>"


@pytest.fixture
def varied_runs(add_run):
    """Runs that produce every table and plot."""
    for beta, gamma, score in ((0.1, 1e-3, 0.2), (0.1, 1e-4, 0.3), (0.5, 1e-3, 0.25)):
        add_run("bcipm", score, score, options={"beta": beta, "gamma": gamma})
    add_run(MARKUP, 0.1, 0.1)
    for name, score in (("full", 0.2), (MARKUP, 0.1)):
        experiment = {"name": "parts", "variant": name, "ablation": True}
        add_run("sagittarius", score, score, options={"part": name}, experiment=experiment)
    (add_run(MARKUP, 0, 0, dataset=MARKUP) / "metrics.json").unlink()


def get_column(rows, name, convert=str):
    return [convert(row[name]) for row in rows]


def test_selection_metric_matches_trainer():
    assert results.SELECTION_METRIC == trainer.SELECTION_METRIC


def test_find_runs_sorts_trials_numerically(add_run, runs_directory):
    directories = [add_run("bcipm", 0.1, 0.1, seed) for seed in range(12)]
    assert [run.directory.path for run in results.find_runs([runs_directory])[0]] == directories


def test_leaderboard_selects_on_validation_and_averages_seeds(add_run, build_tables):
    add_run("a", 0.25, 0.9, options={"beta": 0.1})
    # Better on the seed that both settings have, although its mean over both seeds is lower.
    add_run("a", 0.3, 0.2, options={"beta": 0.5})
    add_run("a", 0.1, 0.4, seed=1, options={"beta": 0.5})
    add_run("a", 0.1, 0.4, seed=1, options={"beta": 0.5})
    add_run("bb", 0.15, 0.5)
    leaderboard = build_tables()["shop-holdout-leaderboard"]
    assert get_column(leaderboard, "model") == ["a", "bb", "popularity"]
    assert get_column(leaderboard, "ndcg@10", float) == pytest.approx([0.3, 0.5, 0.01])
    assert float(leaderboard[0]["ndcg@10 deviation"]) == pytest.approx(0.02**0.5)
    assert (leaderboard[0]["seeds"], leaderboard[0]["chosen settings"]) == ("2", "model.beta=0.5")


def test_intervals_widen_with_comparison_count(add_run, build_tables):
    add_run("a", 0.3, 0.3)
    add_run("bb", 0.2, 0.1)
    single, _ = build_tables()["shop-holdout-comparison"]
    assert (single["against"], float(single["ndcg@10"])) == ("bb", pytest.approx(0.2))
    add_run("ccc", 0.1, 0.15)
    multiple = build_tables(reference="bb")["shop-holdout-comparison"]
    assert get_column(multiple, "ndcg@10", float) == pytest.approx([-0.2, -0.05, 0.09])
    assert -float(multiple[0]["ndcg@10 low"]) > float(single["ndcg@10 high"]) + 1e-4


def test_each_benchmark_has_its_own_tables(add_run, build_tables):
    add_run("a", 0.1, 0.1)
    add_run("b", 0.1, 0.1, protocol="refit")
    add_run("c", 0.1, 0.1, fingerprint="f1")
    add_run("d", 0.1, 0.1, split="time", fingerprint="f2")
    leaderboards = [rows for name, rows in build_tables().items() if name.endswith("leaderboard")]
    assert sorted(get_column(rows, "model") for rows in leaderboards) == [
        [m, "popularity"] for m in "abcd"
    ]


def test_ablated_variant_appears_only_in_ablation_table(add_run, build_tables):
    add_run("a", 0.4, 0.4, options={"part": True, "dim": 8})
    for name, score in (("ablated", 0.9), ("full", 0.2)):
        experiment = {"name": "parts", "variant": name, "ablation": True}
        add_run("a", score, score, options={"part": name == "full"}, experiment=experiment)
    tables = build_tables()
    assert float(tables["shop-holdout-leaderboard"][0]["ndcg@10"]) == 0.4
    full, ablated = tables["shop-holdout-parts"]
    assert (full["variant"], ablated["options"]) == ("full", "model.part=false")
    assert float(ablated["ndcg@10 minus full"]) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("change", "is_shown"),
    [
        ({}, True),
        ({"dataset_options": {"url": "mirror"}}, True),
        ({"protocol": "refit"}, False),
        ({"split": "time"}, False),
        ({"test_pair_count": 40}, False),
        ({"dataset": "yelp-small"}, False),
        ({"dataset_options": {"behaviors": ["like"]}}, False),
    ],
)
def test_published_scores_require_same_data_and_protocol(add_run, build_tables, change, is_shown):
    add_run("bcipm", 0.1, 0.1, **{"dataset": "yelp", "test_pair_count": 10000} | change)
    quoted = [row for name, rows in build_tables().items() if "published" in name for row in rows]
    pairs = [(row["quoted hr@10"], row["measured hr@10"]) for row in quoted[-1:]]
    assert pairs == [("0.0502", "0.2")] * is_shown


def test_published_scores_use_known_datasets():
    figures = yaml.safe_load(Path(published.__file__).with_suffix(".yaml").read_text())
    assert set(figures) <= set(list_choices("dataset"))
    assert {load_group_defaults("dataset", name)["default_split"] for name in figures} == {"given"}


def test_unfinished_failed_and_damaged_runs_are_listed(add_run, build_tables, runs_directory):
    interrupted, failed, damaged = (add_run(model, 0.1, 0.1) for model in "abc")
    for directory in (interrupted, failed):
        (directory / "metrics.json").unlink()
    (failed / "failure.json").write_text(json.dumps({"error": "No memory.", "options": {}}))
    (damaged / "metrics.json").write_text("{")
    (runs_directory / "config.json").write_text('["another program"]')
    (unfinished,) = build_tables(runs=[str(runs_directory), str(failed)]).values()
    assert get_column(unfinished, "state") == ["unfinished", "failed", "failed"]
    assert unfinished[1]["error"] == "No memory."
    assert "damaged" in unfinished[2]["error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": None}, "Set runs"),
        ({"runs": "nowhere"}, "nowhere is not a directory"),
        ({"output": "README.md"}, "must be an .html"),
        ({"reference": "bcipn"}, "Did you mean 'bcipm'"),
        ({"metrics": "ndcg10"}, "Did you mean 'ndcg@10'"),
        ({"confidence": 95}, "from 0 to 1"),
    ],
)
def test_invalid_option_raises(add_run, run_report, options, message):
    add_run("bcipm", 0.1, 0.1)
    with pytest.raises(PygmbrError, match=message):
        run_report(**options)


def test_page_has_every_plot_and_escapes_names(varied_runs, run_report):
    page = run_report().read_text()
    captions = " ".join(re.findall("<figcaption>(.*?)<", page))
    for keyword in ("curves", "against time", "unvisited", "to model.beta", "β × γ", "Ablation"):
        assert keyword in captions
    assert page.count("<svg") == page.count("</svg>") == page.count("<figure>")
    assert "<img" not in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'href="(.*?)"', page))


@pytest.mark.filterwarnings("error::UserWarning")
def test_import_path_names_appear_in_tables_and_plots(add_run, run_report):
    models = ["__main__.Model", "company.recommendation.models.experimental.v2.LongNamedModel"]
    add_run(models[0], 0.3, 0.3)
    # Options named as BCIPM's may have any type in another model.
    for value in ([1, 2], "auto"):
        add_run(models[1], 0.2, 0.1, options={"beta": value, "gamma": value})
    page = run_report(reference=models[1]).read_text()

    assert f"{models[1]} minus each other model" in page
    learning_curves = page[page.index("<svg") : page.index("</svg>")]
    for model in models:
        assert f"<td>{model}</td>" in page
        assert f">{model}</text>" in learning_curves


@pytest.mark.extras
def test_browser_renders_page_without_errors_or_requests(varied_runs, run_report):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH.")
    flags = ["gpu", "quic", "background-networking", "component-update", "sync"]
    url, requests, errors = run_report().as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--no-first-run", *(f"--disable-{flag}" for flag in flags)],
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
        )
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda error: errors.append(error))
        page.goto(url)
        assert MARKUP in page.locator("table[data-name=leaderboard]").inner_text()
        assert MARKUP in page.locator("svg").last.text_content()
        assert all(plot.bounding_box()["height"] > 50 for plot in page.locator("svg").all())
        browser.close()
    assert (requests, errors) == ([url], [])
