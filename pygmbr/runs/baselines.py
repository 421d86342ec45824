"""The simple baselines that every run scores, and the paired comparison with them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import NamedTuple

import pyarrow as pa
import torch

from pygmbr.data.events import Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.split import Split
from pygmbr.defaults import load_root_defaults
from pygmbr.evaluation.evaluator import Evaluation, Evaluator
from pygmbr.evaluation.significance import compute_mean_interval
from pygmbr.evaluation.split_evaluator import SplitEvaluator
from pygmbr.models import create_model
from pygmbr.models.base import Model
from pygmbr.models.trending import get_activity_weights
from pygmbr.ranking.fallback import attach_activity_weights, select_fallback
from pygmbr.ranking.ranker import Ranker
from pygmbr.runs.results import BASELINES
from pygmbr.training.protocol import sample_users
from pygmbr.training.trainer import SELECTION_METRIC

EXTERNAL_BASELINE = "lists"
"""The name under which a run reports `baseline_lists`."""
_PAIRED_METRICS = ("hr@10", "ndcg@10")


class Baselines(NamedTuple):
    """The test evaluator and its results for `BASELINES`, which no model option affects."""

    evaluator: SplitEvaluator
    evaluations: dict[str, Evaluation]


def evaluate_baselines(
    split: Split,
    get_graph: Callable[[Part], BehaviorGraph],
    upto: Part,
    lead_times: tuple[str, ...],
) -> Baselines:
    """Score each baseline as a run of it would, without that run's full validation metrics."""
    validation = split.get_held_out(Part.VALIDATION)
    train_graph = select_fallback(get_graph(Part.TRAIN), validation)
    graph = attach_activity_weights(get_graph(upto), get_activity_weights(train_graph))
    evaluator = SplitEvaluator(split, graph, upto, lead_times=lead_times)
    validator = Evaluator(
        sample_users(validation, load_root_defaults()["trainer"]["validation_users"]), train_graph
    )

    def validate_variant(variant: Model) -> float:
        ranker = _build_ranker(variant, train_graph)
        return validator(ranker, cutoffs=(10,)).metrics[SELECTION_METRIC]

    evaluations = {}
    for name in BASELINES:
        model = create_model(name)
        variants = [replace(model, **options) for options in model.list_variants(train_graph)]
        selected = max(variants, key=validate_variant) if len(variants) > 1 else variants[0]
        evaluations[name] = evaluator.evaluate_ranker(_build_ranker(selected, graph))
    return Baselines(evaluator, evaluations)


def compute_intervals(
    tested: Evaluation, baseline: Evaluation
) -> dict[str, dict[str, float | None]]:
    """Return the paired 95% intervals of `tested - baseline`. An infinite bound is None."""
    intervals = {}
    for name, values in tested.user_metrics.items():
        if name.endswith(_PAIRED_METRICS):
            interval = compute_mean_interval((values - baseline.user_metrics[name]).numpy())
            intervals[name] = {
                key: value if math.isfinite(value) else None
                for key, value in asdict(interval).items()
            }
    return intervals


def create_per_user_table(evaluations: Mapping[str, Evaluation]) -> pa.Table:
    """Concatenate the baselines' per-user tables, under the first column `baseline`."""
    return pa.concat_tables(
        evaluation.per_user.add_column(0, "baseline", pa.repeat(name, len(evaluation.users)))
        for name, evaluation in evaluations.items()
    )


@torch.no_grad()
def _build_ranker(model: Model, graph: BehaviorGraph) -> Ranker:
    model = replace(model)
    model.build(graph)
    model.solve(graph)
    return Ranker.from_graph(model, graph)
