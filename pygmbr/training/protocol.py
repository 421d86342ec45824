"""Model selection on the validation set, and retraining on more data."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from pygmbr.data.events import Events, Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.split import Split
from pygmbr.data.task import Task
from pygmbr.evaluation.evaluator import Evaluator
from pygmbr.models.base import Model
from pygmbr.models.trending import get_activity_weights
from pygmbr.options import NonNegativeInt, check_value
from pygmbr.ranking.fallback import attach_activity_weights, select_fallback
from pygmbr.ranking.ranker import Ranker
from pygmbr.training.options import TrainerOptions
from pygmbr.training.trainer import SELECTION_METRIC, EpochMetrics, Trainer

log = logging.getLogger(__name__)

Protocol = Literal["holdout", "refit"]
LAST_TRAINED_PARTS = {"holdout": Part.TRAIN, "refit": Part.VALIDATION}
"""By protocol, the last part that the tested model is trained on."""


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A model, the graph that it was built on, and its selection results.

    `epochs`, `best_epoch`, `history` and `validation` refer to training on `Part.TRAIN`.
    """

    model: Model
    graph: BehaviorGraph
    upto: Part
    options: TrainerOptions
    seed: int
    epochs: int
    best_epoch: int
    history: list[EpochMetrics]
    validation: dict[str, float]
    train_seconds: float
    evaluate_seconds: float


def select_model(
    model: Model,
    graph: BehaviorGraph,
    held_out: Events,
    options: TrainerOptions,
    seed: int = 0,
    checkpoint_directory: Path | None = None,
    on_epoch: Callable[[EpochMetrics], None] | None = None,
) -> TrainingResult:
    """Train a copy of each of the model's variants, and keep the best at its best epoch."""
    check_value("seed", seed, NonNegativeInt)
    graph = select_fallback(graph, held_out)
    variants, full_evaluator = model.list_variants(graph), Evaluator(held_out, graph)
    sample_evaluator = full_evaluator
    if len(held_out.users) > options.validation_users:
        sample_evaluator = Evaluator(sample_users(held_out, options.validation_users), graph)
    variant_evaluator = sample_evaluator if len(variants) > 1 else full_evaluator

    def validate(candidate: Model) -> dict[str, float]:
        return sample_evaluator(Ranker.from_graph(candidate, trainer.graph), cutoffs=(10,)).metrics

    best: TrainingResult | None = None
    train_seconds = evaluate_seconds = 0.0
    for index, variant in enumerate(variants):
        trainer = Trainer(
            replace(model, **variant),
            graph,
            options,
            seed,
            validate=validate if len(held_out) else None,
            checkpoint=checkpoint_directory and checkpoint_directory / f"train-{index}.pt",
            on_epoch=on_epoch,
        )
        state = trainer.run()
        start_time = time.perf_counter()
        metrics = variant_evaluator(Ranker.from_graph(trainer.model, trainer.graph)).metrics
        train_seconds += state.train_seconds
        evaluate_seconds += state.evaluate_seconds + time.perf_counter() - start_time
        if best is None or metrics[SELECTION_METRIC] > best.validation[SELECTION_METRIC]:
            outcome = state.epoch, state.best_epoch, state.history, metrics
            best = TrainingResult(
                trainer.model, trainer.graph, Part.TRAIN, options, seed, *outcome, 0, 0
            )
    assert best is not None
    if variant_evaluator is not full_evaluator:
        start_time = time.perf_counter()
        metrics = full_evaluator(Ranker.from_graph(best.model, best.graph)).metrics
        best = replace(best, validation=metrics)
        evaluate_seconds += time.perf_counter() - start_time
    return replace(best, train_seconds=train_seconds, evaluate_seconds=evaluate_seconds)


def retrain(
    trained: TrainingResult,
    graph: BehaviorGraph,
    upto: Part,
    checkpoint_directory: Path | None = None,
) -> TrainingResult:
    """Train from scratch on `graph`, with the selected options and epoch count."""
    trainer = Trainer(
        replace(trained.model),
        attach_activity_weights(graph, get_activity_weights(trained.graph)),
        trained.options,
        trained.seed,
        epoch_count=trained.best_epoch,
        checkpoint=checkpoint_directory and checkpoint_directory / f"upto-{upto.name.lower()}.pt",
    )
    seconds = trained.train_seconds + trainer.run().train_seconds
    return replace(
        trained, model=trainer.model, graph=trainer.graph, upto=upto, train_seconds=seconds
    )


def train_without_validation(
    model: Model,
    graph: BehaviorGraph,
    options: TrainerOptions,
    seed: int = 0,
    checkpoint_directory: Path | None = None,
    on_epoch: Callable[[EpochMetrics], None] | None = None,
) -> TrainingResult:
    """Train the model's first variant for `max_epochs` on the graph of the whole log."""
    trainer = Trainer(
        replace(model, **model.list_variants(graph)[0]),
        graph,
        options,
        seed,
        checkpoint=checkpoint_directory and checkpoint_directory / "upto-test.pt",
        on_epoch=on_epoch,
    )
    state = trainer.run()
    outcome = state.epoch, state.best_epoch, state.history
    return TrainingResult(
        trainer.model, trainer.graph, Part.TEST, options, seed, *outcome, {}, state.train_seconds, 0
    )


def train_for_test(
    model: Model,
    split: Split,
    protocol: Protocol,
    options: TrainerOptions,
    seed: int = 0,
    checkpoint_directory: Path | None = None,
    on_epoch: Callable[[EpochMetrics], None] | None = None,
    get_graph: Callable[[Part], BehaviorGraph] | None = None,
) -> TrainingResult:
    """Return the model that `protocol` tests. `get_graph` may be a cache of `split.graph`."""
    get_graph = get_graph or split.graph
    check_value("protocol", protocol, Protocol)
    validation = split.get_held_out(Part.VALIDATION)
    trained = select_model(
        model, get_graph(Part.TRAIN), validation, options, seed, checkpoint_directory, on_epoch
    )
    if protocol == "refit":
        trained = retrain(
            trained, get_graph(Part.VALIDATION), Part.VALIDATION, checkpoint_directory
        )
    return trained


def warn_unused_strengths(model: Model, task: Task) -> None:
    if task.strengths and not model.uses_strengths:
        log.warning(
            "dataset.strengths has no effect: %s does not read edge weights (sagittarius does).",
            model.name,
        )


def sample_users(held_out: Events, count: int) -> Events:
    """User indices are ordered by a hash of the id, so a prefix is a fixed random sample."""
    return held_out.take(np.flatnonzero(held_out.user < count)).compact_ids()
