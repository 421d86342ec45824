"""Published scores, for comparison with runs on the same data and protocol."""

from pathlib import Path
from typing import NamedTuple

import yaml

from pygmbr.runs.results import FinishedRun
from pygmbr.runs.stored_options import list_changed_dataset_options

PUBLISHED_METRICS = ("hr@10", "ndcg@10")


class PublishedScores(NamedTuple):
    source: str
    model: str
    scores: dict[str, float]


def find_published_scores(run: FinishedRun) -> list[PublishedScores]:
    """Return the entries of `published.yaml` that are comparable with `run`."""
    dataset, split, protocol, _ = run.benchmark
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    entry = yaml.safe_load(text).get(dataset)
    if not entry or split != "given" or run.metrics["data"]["test"] != entry["test_pairs"]:
        return []
    if list_changed_dataset_options(run.nested_options):
        return []
    return [
        PublishedScores(source, model, dict(zip(PUBLISHED_METRICS, scores, strict=True)))
        for source, scores_by_model in entry.get(protocol, {}).items()
        for model, scores in scores_by_model.items()
    ]
