"""One run: load, split, train, test and save."""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from pygmbr.data.events import Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.split import Split
from pygmbr.data.timestamps import format_timestamp
from pygmbr.datasets.loading import split_dataset
from pygmbr.evaluation.external_lists import load_top_k
from pygmbr.evaluation.labels import Labels
from pygmbr.evaluation.replay import resolve_lead_times
from pygmbr.files import write_json
from pygmbr.ops.backend import Backend
from pygmbr.ops.cpu import release_free_memory
from pygmbr.ops.threads import adapt_threads
from pygmbr.runs.backtest import create_window_configs, is_backtest, summarize_windows
from pygmbr.runs.baselines import (
    EXTERNAL_BASELINE,
    Baselines,
    compute_intervals,
    create_per_user_table,
    evaluate_baselines,
)
from pygmbr.runs.config import RunConfig
from pygmbr.runs.directory import RunDirectory
from pygmbr.runs.summary import (
    describe_backtest,
    describe_data,
    describe_lists,
    describe_scores,
    describe_tuned_settings,
)
from pygmbr.runs.tracking import Tracker
from pygmbr.serving.recommender import Recommender
from pygmbr.serving.tables import create_top_k_table
from pygmbr.training.protocol import (
    LAST_TRAINED_PARTS,
    TrainingResult,
    retrain,
    train_for_test,
    train_without_validation,
    warn_unused_strengths,
)


class PreparedData(NamedTuple):
    """What runs on the same data can share. Both functions cache their results."""

    split: Split
    fingerprint: str
    get_graph: Callable[[Part], BehaviorGraph]
    get_baselines: Callable[[Part, tuple[str, ...]], Baselines]

    def with_backend(self, backend: Backend) -> PreparedData:
        return self._replace(get_graph=lambda part: self.get_graph(part).with_backend(backend))


def prepare_data(config: RunConfig) -> PreparedData:
    split = split_dataset(config.dataset, config.split, hold_out=config.evaluate)
    get_graph = cache(split.graph)
    get_baselines = cache(partial(evaluate_baselines, split, get_graph))
    return PreparedData(split, split.compute_fingerprint(), get_graph, get_baselines)


@adapt_threads()
def run_pipeline(
    config: RunConfig,
    output_directory: Path,
    write_message: Callable[[str], None],
    get_data: Callable[[RunConfig], PreparedData] = prepare_data,
    sweep_name: str | None = None,
) -> None:
    """Run or resume `config` in `output_directory`, unless it has finished there.

    Args:
        write_message: receives the summary of each stage.
        get_data: `prepare_data`, or a sweep's cache of it.
        sweep_name: the logger's default group.
    """
    if is_backtest(config):
        results = {}
        for name, window in create_window_configs(config).items():
            run_pipeline(window, output_directory / name, write_message, get_data, sweep_name)
            results[name] = RunDirectory(output_directory / name).read_json("metrics")
            write_message("")
        summary = summarize_windows(results)
        write_json(output_directory / "backtest.json", summary)
        write_message(describe_backtest(summary))
        return

    start_time = time.perf_counter()
    data, directory = get_data(config).with_backend(config.backend), RunDirectory(output_directory)
    with directory.acquire_lock(config, data.fingerprint, write_message):
        recommender = None
        if (metrics := directory.read_json("metrics")) is None:
            metrics = _create_metrics_header(config, data)
            metrics["seconds"] = {"load": time.perf_counter() - start_time}
            recommender = _train_and_save(
                config, data, metrics, directory, write_message, sweep_name
            )
        else:
            write_message(f"{output_directory} is already finished.")
            if config.evaluate:
                write_message(describe_scores(metrics))
        if config.model_dir is not None:
            recommender = recommender or Recommender.load(directory.model, type(config.model))
            recommender.save(config.model_dir)
            write_message(f"Published the model in {config.model_dir}")


def _train_and_save(
    config: RunConfig,
    data: PreparedData,
    metrics: dict[str, Any],
    directory: RunDirectory,
    write_message: Callable[[str], None],
    sweep_name: str | None,
) -> Recommender:
    """Complete the header `metrics`, write the run's files, and return the saved model."""
    model, split = config.model, data.split
    write_message(describe_data(config.dataset_name, split, metrics["data"]))
    if config.tuned_settings:
        write_message(describe_tuned_settings(config.dataset_name, config.tuned_settings))
    warn_unused_strengths(model, split.task)
    logged_options = config.stored_options | {
        "model": {"name": config.model_name, **model.get_options()},
        "split": metrics["split"],
        "protocol": config.protocol,
    }
    with Tracker(config.logger, directory.path, logged_options, sweep_name) as tracker:
        if config.evaluate:
            trained, recommender = _train_and_test(config, data, metrics, directory, tracker)
            write_message(describe_scores(metrics))
            if config.fit_whole_log:
                write_message("Retraining on the whole log, for the saved model.")
                graph = split.graph(Part.TEST).with_backend(config.backend)
                trained = retrain(trained, graph, Part.TEST, directory.checkpoints)
                recommender = Recommender.from_training_result(trained, split)
        else:
            trained = train_without_validation(
                model,
                data.get_graph(Part.TEST),
                config.trainer,
                config.seed,
                directory.checkpoints,
                tracker.log_epoch,
            )
            metrics |= _get_selection(config, trained)
            recommender = Recommender.from_training_result(trained, split)
        start_time = time.perf_counter()
        # Serializing copies the model, and cannot reuse the fragments that training has freed.
        release_free_memory()
        recommender.save(directory.model)
        metrics["seconds"]["save"] = time.perf_counter() - start_time
        metrics["seconds"]["train"] = trained.train_seconds
        directory.write_results(metrics, trained.history)
        sample = recommender.recommend(recommender.users.ids[:3].to_pylist(), k=5)
        tracker.log_results(metrics, sample)
        sample = recommender.catalog.append_titles(sample)
        write_message(f"{describe_lists(sample)}\nSaved in {directory.path}")
    return recommender


def _train_and_test(
    config: RunConfig,
    data: PreparedData,
    metrics: dict[str, Any],
    directory: RunDirectory,
    tracker: Tracker,
) -> tuple[TrainingResult, Recommender]:
    """Add the scores to `metrics`, write the test tables, and return the tested model."""
    split, start_time = data.split, time.perf_counter()
    # The baselines come first, so that invalid lists or lead times fail before training.
    lead_times = tuple(resolve_lead_times(config.replay_lead_times, split.task.rule))
    evaluator, evaluations = data.get_baselines(LAST_TRAINED_PARTS[config.protocol], lead_times)
    baselines = {name: result for name, result in evaluations.items() if name != config.model_name}
    if config.baseline_lists is not None:
        items = load_top_k(config.baseline_lists, evaluator.labels, "baseline_lists")
        baselines[EXTERNAL_BASELINE] = evaluator.evaluate_top_k(items)
    baseline_seconds = time.perf_counter() - start_time

    trained = train_for_test(
        config.model,
        split,
        config.protocol,
        config.trainer,
        config.seed,
        directory.checkpoints,
        tracker.log_epoch,
        data.get_graph,
    )

    start_time = time.perf_counter()
    recommender = Recommender.from_training_result(trained, split)
    test = evaluator.evaluate_ranker(recommender.restrict_to_graph(trained.graph).ranker)
    assert test.scores is not None
    lists = create_top_k_table(test.users.ids, evaluator.labels.items, test.items, test.scores)
    directory.write_table("test_top_k", lists)
    directory.write_table("test_labels", _create_label_table(evaluator.labels))
    attributes = split.events.item_attributes
    if attributes is not None and (titles := attributes.get_titles()) is not None:
        columns = {"item": attributes.items.ids.cast(pa.string()), "title": titles}
        directory.write_table("item_titles", pa.table(columns))
    directory.write_table("test_per_user", test.per_user)
    directory.write_table("baselines_per_user", create_per_user_table(baselines))
    metrics |= _get_selection(config, trained) | {
        "validation": trained.validation,
        "test": test.metrics,
        "baselines": {name: result.metrics for name, result in baselines.items()},
        "intervals": {name: compute_intervals(test, result) for name, result in baselines.items()},
    }
    metrics["data"]["test_users"] = test.metrics["users"]
    metrics["data"]["known_test_users"] = test.metrics["known/users"]
    seconds = {
        "baselines": baseline_seconds,
        "validation": trained.evaluate_seconds,
        "test": time.perf_counter() - start_time,
    }
    metrics["seconds"] |= {"evaluate": sum(seconds.values()), **seconds}
    return trained, recommender


def _get_selection(config: RunConfig, trained: TrainingResult) -> dict[str, Any]:
    options = trained.model.get_options()
    return {
        "epochs": trained.epochs,
        "best_epoch": trained.best_epoch,
        "chosen": {name: v for name, v in options.items() if v != getattr(config.model, name)},
    }


def _create_label_table(labels: Labels) -> pa.Table:
    users = labels.users.ids.take(labels.pairs.user.numpy())
    items = labels.items.ids.take(labels.pairs.item.numpy())
    return pa.table({"user": users.cast(pa.string()), "item": items.cast(pa.string())})


def _create_metrics_header(config: RunConfig, data: PreparedData) -> dict[str, Any]:
    """Return the entries of `metrics.json` that are known before training."""
    split, graph = data.split, data.get_graph(Part.TRAIN if config.evaluate else Part.TEST)
    event_times = split.events.time
    first_time, last_time = (
        (None, None) if event_times is None else (event_times.min(), event_times.max())
    )
    validation_start, test_start = split.start_times or (None, None)
    times = {
        "first_time": first_time,
        "last_time": last_time,
        "validation_start": validation_start,
        "test_start": test_start,
    }
    held_out_parts = (Part.VALIDATION, Part.TEST) if config.evaluate else ()
    return {
        "model": config.model_name,
        "dataset": config.dataset_name,
        "split": split.task.rule,
        "protocol": config.protocol,
        "seed": config.seed,
        "tuned_settings": config.tuned_settings,
        "data": {
            "users": graph.num_users,
            "items": graph.num_items,
            "train": {name: graph.get_edges(name).num_edges for name in graph.behaviors},
            **{part.name.lower(): len(split.get_held_out(part)) for part in held_out_parts},
            **{name: None if t is None else format_timestamp(t) for name, t in times.items()},
            "below_minimum": len(graph.filtered_events),
            "dropped_rows": split.events.dropped_rows,
            "fingerprint": data.fingerprint,
        },
    }
