"""The search of one model's options: sampling, training and pruning each trial."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Protocol

import numpy as np
from optuna import Trial, TrialPruned
from optuna.samplers import PartialFixedSampler, TPESampler

from pygmbr.errors import PygmbrError
from pygmbr.models import get_model_identity
from pygmbr.options import NonNegativeInt, check_value
from pygmbr.training.protocol import TrainingResult, train_for_test
from pygmbr.training.trainer import MAIN_PHASE, SELECTION_METRIC, EpochMetrics
from pygmbr.tuning.options import SearchOptions
from pygmbr.tuning.results import TrialResult, TuningResult, summarize_trials
from pygmbr.tuning.space import OptionSpace, Values, convert_to_json_types
from pygmbr.tuning.study import SharedStudy, TrialError
from pygmbr.tuning.validation import TrialData

_RANDOM_TRIAL_COUNT = 5
_WARMUP_FRACTION = 0.25
"""The fraction of `max_epochs` before which no trial is pruned."""


class TrialLogger(Protocol):
    def log_epoch(self, epoch_metrics: EpochMetrics) -> None: ...

    def log_result(self, result: TrialResult) -> None: ...


type LoggerFactory = Callable[[int, Values], AbstractContextManager[TrialLogger | None]]
"""Receives a trial's number and the values of the searched options."""


class Search:
    """Maximizes a model's validation score over `space`. The first trial is its initial point."""

    def __init__(
        self,
        space: OptionSpace,
        data: TrialData,
        options: SearchOptions,
        seed: int,
        create_logger: LoggerFactory = lambda number, values: nullcontext(),
    ) -> None:
        check_value("seed", seed, NonNegativeInt)
        self.space, self.data, self.seed, self.create_logger = space, data, seed, create_logger
        definition = {
            "data fingerprint": data.fingerprint,
            "seed": seed,
            **space.get_initial_values(),
            "search_space": repr(dict(space.domains)),
        }
        options = options if space.domains else replace(options, trial_count=1)
        self.shared = SharedStudy(get_model_identity(type(space.model)), options, definition)

    def run_trials(self, wait: bool = True) -> TuningResult | None:
        """Spend the budget. Without `wait`, return None if other workers still run trials."""
        if not self.shared.run_trials(self._run_trial, wait):
            return None
        return summarize_trials(self.space, self.shared.list_counted_trials())

    def _run_trial(self, trial: Trial, is_initial: bool) -> float:
        values = self._sample_values(trial, is_initial)
        trial.set_user_attr("values", values)
        with self.create_logger(trial.number, values) as logger:
            monitor = _TrialMonitor(trial, self.shared, logger, can_prune=not is_initial)
            score, error = None, None
            try:
                trained = self._train_model(values, monitor)
                trial.set_user_attr("selected", self._list_selected_values(values, trained))
                state, score = "complete", trained.validation[SELECTION_METRIC]
            except TrialPruned:
                state, score = "pruned", max(monitor.scores, default=None)
            except PygmbrError as failure:
                if is_initial:
                    raise
                state, error = "failed", str(failure)
            result = TrialResult(
                trial.number, state, score, monitor.record_seconds(), values, error
            )
            trial.set_user_attr("result", result._asdict())
            if logger is not None:
                logger.log_result(result)
        # Raised outside the logger's context, for which the trial has ended normally.
        if error is not None:
            trial.set_user_attr("error", error)
            raise TrialError
        if state == "pruned":
            raise TrialPruned
        assert score is not None
        return score

    def _sample_values(self, trial: Trial, is_initial: bool) -> Values:
        space = self.space
        # A seed per trial, so that a resumed search or a second worker repeats no point.
        seed = int(np.random.SeedSequence([self.seed, trial.number]).generate_state(1)[0])
        sampler = TPESampler(n_startup_trials=_RANDOM_TRIAL_COUNT, seed=seed)
        if not is_initial:
            trial.study.sampler = sampler
            return {name: space.suggest_value(trial, name) for name in space.domains}
        initial_point = space.encode_initial_point()
        trial.study.sampler = PartialFixedSampler(initial_point, sampler)
        # Suggesting the fixed values makes them an observation for the sampler.
        for name in initial_point:
            space.suggest_value(trial, name)
        initial_values = space.get_initial_values()
        return {name: initial_values[name] for name in space.domains}

    def _train_model(self, values: Values, monitor: _TrialMonitor) -> TrainingResult:
        model, trainer = self.space.apply_values(values)
        return train_for_test(
            model,
            self.data.split,
            "holdout",
            trainer,
            self.seed,
            on_epoch=lambda epoch_metrics: monitor.check_epoch(epoch_metrics, trainer.max_epochs),
            get_graph=self.data.get_graph,
        )

    def _list_selected_values(self, values: Values, trained: TrainingResult) -> Values:
        """Return what a run on the original split would select on biased validation pairs."""
        if not self.data.split.has_biased_validation:
            return {}
        model, _ = self.space.apply_values(values)
        selected = {
            f"model.{name}": value
            for name, value in trained.model.get_options().items()
            if value != getattr(model, name)
        }
        if trained.best_epoch:
            selected["trainer.fixed_epochs"] = trained.best_epoch
        return convert_to_json_types(selected)


class _TrialMonitor:
    """Reports a trial's epochs, and prunes it if it is below the median or the time is spent."""

    def __init__(
        self, trial: Trial, shared: SharedStudy, logger: TrialLogger | None, can_prune: bool
    ) -> None:
        self.trial, self.shared, self.logger, self.can_prune = trial, shared, logger, can_prune
        self.start_time = time.perf_counter()
        self.scores: list[float] = []

    def record_seconds(self) -> float:
        seconds = time.perf_counter() - self.start_time
        self.trial.set_user_attr("seconds", seconds)
        return seconds

    def check_epoch(self, epoch_metrics: EpochMetrics, max_epochs: int) -> None:
        if self.logger is not None:
            self.logger.log_epoch(epoch_metrics)
        self.record_seconds()
        score = epoch_metrics.get(f"validation/{SELECTION_METRIC}")
        if score is not None:
            # Not by epoch, which restarts with each of a model's variants.
            self.trial.report(score, step=len(self.scores))
            self.scores.append(score)
        progress = (
            epoch_metrics["epoch"] / max_epochs if epoch_metrics["phase"] == MAIN_PHASE else 0
        )
        if not self.can_prune or progress == 1:
            return
        is_comparable = score is not None and progress >= _WARMUP_FRACTION
        if self.shared.is_out_of_time() or (is_comparable and self.trial.should_prune()):
            raise TrialPruned
