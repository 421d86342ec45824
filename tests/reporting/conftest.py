"""Run directories with synthetic scores, so that every number in a report is known."""

import csv
import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from omegaconf import OmegaConf

from pygmbr.cli.report import run_command
from pygmbr.defaults import CONF_DIR

USERS = [f"u{number}" for number in range(40)]


@pytest.fixture
def runs_directory(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def add_run(runs_directory):
    run_numbers = itertools.count()

    def add_run(
        model,
        validation_score,
        test_score,
        seed=0,
        *,
        options=None,
        experiment=None,
        dataset_options=None,
        test_pair_count=40,
        fingerprint="f0",
        **benchmark,
    ):
        directory = runs_directory / str(next(run_numbers))
        directory.mkdir(parents=True)
        benchmark = {"dataset": "shop", "split": "given", "protocol": "holdout"} | benchmark
        noise = np.random.default_rng([seed, len(model)]).normal(0, 0.05, len(USERS))
        user_scores = test_score + noise - noise.mean()
        table = pa.table({"user": USERS, "hr@10": 2 * user_scores, "ndcg@10": user_scores})
        pq.write_table(table, directory / "test_per_user.parquet")
        baseline_scores = np.full(len(USERS), 0.01) + np.resize([-0.005, 0.005], len(USERS))
        columns = {"user": USERS, "hr@10": 2 * baseline_scores, "ndcg@10": baseline_scores}
        table = pa.table({"baseline": ["popularity"] * len(USERS), **columns})
        pq.write_table(table, directory / "baselines_per_user.parquet")
        history = [
            {
                "phase": "train",
                "epoch": epoch,
                "loss": 1 / epoch,
                "validation/ndcg@10": validation_score * epoch / 3,
            }
            for epoch in (1, 2, 3)
        ]
        stored_options = {
            "model": {"name": model, **(options or {})},
            "dataset": {"name": benchmark["dataset"], **(dataset_options or {})},
            "split": benchmark["split"],
            "experiment": experiment or {},
            "seed": seed,
        }
        counts = {"users": 40, "items": 9, "validation": 40, "test": test_pair_count}
        metrics = benchmark | {
            "model": model,
            "seed": seed,
            "data": counts | {"fingerprint": fingerprint},
            "validation": create_metrics(validation_score),
            "test": create_metrics(test_score),
            "baselines": {"popularity": create_metrics(0.01)},
            "seconds": {"train": 3.0 * len(model)},
        }
        config = {"fingerprint": fingerprint, "options": stored_options}
        for name, content in (("config", config), ("history", history), ("metrics", metrics)):
            (directory / f"{name}.json").write_text(json.dumps(content))
        return directory

    return add_run


def create_metrics(ndcg):
    values = {"users": 20, "hr@10": 2 * ndcg, "ndcg@10": ndcg}
    prefixes = ("", "known/", "visited/", "unvisited/")
    return {prefix + name: value for prefix in prefixes for name, value in values.items()}


@pytest.fixture
def run_report(runs_directory, tmp_path):
    def run_report(**options):
        page_path = tmp_path / "report.html"
        paths = {"runs": str(runs_directory), "output": str(page_path)}
        defaults = yaml.safe_load((CONF_DIR / "report.yaml").read_text())
        run_command(OmegaConf.create(defaults | paths | options))
        return page_path

    return run_report


@pytest.fixture
def build_tables(run_report, tmp_path, monkeypatch):
    """Write a report without the slow plots, and return its CSV tables by file stem."""
    monkeypatch.setattr("pygmbr.reporting.writer.render_plots", lambda report: [])

    def build_tables(**options):
        run_report(**options)
        files = (tmp_path / "report_tables").glob("*.csv")
        return {file.stem: list(csv.DictReader(file.read_text().splitlines())) for file in files}

    return build_tables
