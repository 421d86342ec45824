"""The Python API: read, split, fit, evaluate, refit and load. It does not import Hydra."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pygmbr.data.convert import from_hetero_data
from pygmbr.data.demo import generate_events
from pygmbr.data.events import Events, Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.split import Split, split_events
from pygmbr.datasets.loading import load_dataset
from pygmbr.errors import PygmbrError
from pygmbr.evaluation.external_lists import load_top_k
from pygmbr.evaluation.replay import LeadTimes
from pygmbr.evaluation.split_evaluator import SplitEvaluator
from pygmbr.models import create_model
from pygmbr.models.base import Model
from pygmbr.models.search_space import SearchSpace
from pygmbr.ops.backend import Backend
from pygmbr.options import check_value
from pygmbr.readers.events import read_events
from pygmbr.readers.items import add_item_attributes
from pygmbr.serving.artifact import compute_graph_fingerprint
from pygmbr.serving.recommender import Recommender
from pygmbr.serving.spark import find_similar_items_on_spark, recommend_on_spark
from pygmbr.training.options import TrainerOptions
from pygmbr.training.protocol import (
    LAST_TRAINED_PARTS,
    Protocol,
    TrainingResult,
    retrain,
    train_for_test,
    warn_unused_strengths,
)
from pygmbr.tuning.options import SearchOptions

if TYPE_CHECKING:
    from pygmbr.tuning.results import TuningResult

__all__ = [
    "Events",
    "Model",
    "Part",
    "PygmbrError",
    "Recommender",
    "Split",
    "add_item_attributes",
    "create_model",
    "evaluate",
    "evaluate_lists",
    "find_similar_items_on_spark",
    "fit",
    "from_hetero_data",
    "generate_events",
    "load",
    "load_dataset",
    "read_events",
    "recommend_on_spark",
    "refit",
    "split_events",
    "tune_model",
]


def fit(
    model: Model | str,
    split: Split,
    protocol: Protocol = "holdout",
    seed: int = 0,
    backend: Backend = "torch",
    **trainer_options: Any,
) -> Recommender:
    """Train a copy of `model`, selecting its epoch on validation.

    Test events do not affect the scores. The result only excludes them from its lists.

    Args:
        model: a model, or the name of one with its default options.
        protocol: with `refit`, train once more on train and validation together.
        trainer_options: those under `trainer.` on the command line, such as `max_epochs`.
    """
    model = _resolve_model(model)
    _require_split(split)
    warn_unused_strengths(model, split.task)
    options = TrainerOptions.for_model(model, **trainer_options)

    def get_graph(upto: Part) -> BehaviorGraph:
        return split.graph(upto).with_backend(backend)

    trained = train_for_test(model, split, protocol, options, seed, get_graph=get_graph)
    return Recommender.from_training_result(trained, split)


def tune_model(
    model: Model | str,
    split: Split,
    trial_count: int | None = None,
    *,
    budget_seconds: float | None = None,
    search_space: SearchSpace | None = None,
    storage: str | None = None,
    study_name: str = SearchOptions.study_name,
    seed: int = 0,
    backend: Backend = "torch",
    **trainer_options: Any,
) -> TuningResult:
    """Search for the options with the best validation score. Test events are not read.

    Args:
        model: the first trial. Options that differ from their defaults are not searched.
        trial_count, budget_seconds: the search ends at the first limit. Default: 20 trials.
        search_space: searched in place of the model's own.
        storage: a database URL, through which a study is resumed or shared. Default: in memory.
        trainer_options: as for `fit`. These are not searched.
    """
    # Importing Optuna takes time that other callers need not spend.
    from pygmbr.tuning.search import Search
    from pygmbr.tuning.space import OptionSpace
    from pygmbr.tuning.validation import prepare_trial_data

    model = _resolve_model(model)
    _require_split(split)
    options = SearchOptions(
        trial_count=trial_count,
        budget_seconds=budget_seconds,
        storage=storage,
        study_name=study_name,
    )
    space = OptionSpace(
        model, TrainerOptions.for_model(model, **trainer_options), search_space or {}
    )
    if search_space is None:
        fixed_names = [*space.list_changed_values(), *(f"trainer.{n}" for n in trainer_options)]
        space = OptionSpace.from_model(model, space.trainer, fixed_names)
    result = Search(space, prepare_trial_data(split, backend), options, seed).run_trials()
    assert result is not None
    return result


def evaluate(
    recommender: Recommender,
    split: Split,
    part: Part = Part.TEST,
    replay_lead_times: LeadTimes = None,
) -> dict[str, float]:
    """Return the metrics of a fitted or loaded model, without its held-out exclusions.

    Args:
        part: `Part.VALIDATION` scores a model of `protocol="holdout"` on the validation labels.
        replay_lead_times: default under `split=time`: `["1d", "1h", "1m"]`.
    """
    _require_type(recommender, Recommender, "recommender", "from pygmbr.fit or pygmbr.load")
    _require_split(split)
    artifact = recommender.artifact
    if artifact.last_part == Part.TEST or artifact.fingerprint is None:
        reason = "was fitted on the whole log" if artifact.fingerprint else "was given later events"
        raise PygmbrError(
            f"This model {reason}, which may include the test events. "
            "Evaluate the one that pygmbr.fit returned."
        )
    graph = split.graph(artifact.last_part)
    # Given equal training events, the scope affects training only, not the evaluation.
    graph.task = replace(graph.task, scope=artifact.task.scope)
    if compute_graph_fingerprint(graph) != artifact.fingerprint:
        raise PygmbrError(
            "This model was fitted on another split, which may include these test events. "
            "Pass the split that it was fitted on, or fit it again."
        )
    evaluator = SplitEvaluator(split, graph, artifact.last_part, part, replay_lead_times)
    return evaluator.evaluate_ranker(recommender.restrict_to_graph(graph).ranker).metrics


def evaluate_lists(
    table: Any, split: Split, part: Part = Part.TEST, protocol: Protocol = "holdout"
) -> dict[str, float]:
    """Return the metrics of any system's lists. A user without a list counts as a miss.

    Args:
        table: a data frame or a path, with the columns `user`, `item` and `rank`.
        protocol: which events count as known, for `discovery/`, the breakdowns and coverage.
    """
    _require_split(split)
    check_value("protocol", protocol, Protocol)
    upto = LAST_TRAINED_PARTS[protocol]
    evaluator = SplitEvaluator(split, split.graph(upto), upto, part, lead_times=())
    return evaluator.evaluate_top_k(load_top_k(table, evaluator.labels, "table")).metrics


def refit(recommender: Recommender, split: Split, backend: Backend = "torch") -> Recommender:
    """Retrain on the whole log, with the settings and the epoch count that `fit` selected."""
    _require_type(recommender, Recommender, "recommender", "from pygmbr.fit")
    _require_split(split)
    if not isinstance(recommender.trained, TrainingResult):
        raise PygmbrError(
            "Only a model from pygmbr.fit can be refitted, not one that was loaded or given events."
        )
    return Recommender.from_training_result(
        retrain(recommender.trained, split.graph(Part.TEST).with_backend(backend), Part.TEST), split
    )


def load(path: str | os.PathLike[str], model_class: type[Model] | str | None = None) -> Recommender:
    """Load a run's `model` directory, or one that `Recommender.save` wrote, on the CPU.

    Args:
        model_class: the class of a model outside the zoo, or its import path. Required unless this
            process has already defined the class: the path in a saved model is never imported.
    """
    return Recommender.load(path, model_class)


def _resolve_model(model: Model | str) -> Model:
    model = create_model(model) if isinstance(model, str) else model
    _require_type(model, Model, "model", "such as pygmbr.BCIPM() or 'bcipm'")
    return model


def _require_split(split: object) -> None:
    _require_type(split, Split, "split", "from pygmbr.split_events or pygmbr.load_dataset")


def _require_type(value: object, expected: type, parameter: str, origin: str) -> None:
    if not isinstance(value, expected):
        actual = "a class" if isinstance(value, type) else type(value).__name__
        raise PygmbrError(f"{parameter} must be a {expected.__name__}, {origin}; not {actual}.")
