"""An Optuna study that workers share and resume, and the accounting of its budget.

A trial counts toward the budget unless it was interrupted, in which case another replaces it.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import optuna
from optuna import Trial
from optuna.exceptions import ExperimentalWarning, UpdateFinishedTrialError
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from pygmbr.errors import PygmbrError
from pygmbr.tuning.options import SearchOptions

_POLL_SECONDS = 0.5
_HEARTBEATS_PER_TIMEOUT = 6
_TRIALS_BEFORE_PRUNING = 3


class _OverBudgetError(Exception):
    """Another worker started the last trial of the budget first."""


class SharedStudy:
    """Runs trials until the budget is spent, together with any other worker on the same storage.

    Args:
        definition: what the scores depend on. A stored study must have the same.
    """

    def __init__(self, model_name: str, options: SearchOptions, definition: dict[str, Any]) -> None:
        self.options = options
        with silence_optuna():
            self._storage = _open_storage(options)
            self.study = optuna.create_study(
                storage=self._storage,
                study_name=f"{options.study_name}/{model_name}",
                direction="maximize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=_TRIALS_BEFORE_PRUNING),
                load_if_exists=True,
            )
        self._check_definition(definition)
        self._awaited_trial_ids: set[int] = set()

    def list_counted_trials(self) -> list[FrozenTrial]:
        return [
            trial
            for trial in self.study.get_trials(deepcopy=False)
            if trial.state != TrialState.FAIL or "error" in trial.user_attrs
        ]

    def run_trials(self, objective: Callable[[Trial, bool], float], wait: bool) -> bool:
        """Return whether the study has finished, which it always has with `wait`.

        Args:
            objective: receives the trial, and whether it must evaluate the initial options.
            wait: whether to wait for the trials of other workers, and replace those that time out.
        """

        def run_trial(trial: Trial) -> float:
            # Trial numbers are assigned atomically, so all workers agree on the earlier trials.
            earlier = [other for other in self.list_counted_trials() if other.number < trial.number]
            if not self._needs_trial(earlier):
                raise _OverBudgetError
            is_initial = not any(map(is_initial_trial, earlier))
            trial.set_user_attr("is_initial", is_initial)
            return objective(trial, is_initial)

        with silence_optuna():
            while True:
                optuna.storages.fail_stale_trials(self.study)
                trials = self.list_counted_trials()
                running = [trial for trial in trials if trial.state == TrialState.RUNNING]
                if self._needs_trial(trials):
                    # A worker that was suspended past `worker_timeout` has lost its trial.
                    with suppress(UpdateFinishedTrialError):
                        self.study.optimize(
                            run_trial, 1, catch=(_OverBudgetError, TrialError), gc_after_trial=True
                        )
                elif running and wait:
                    self._start_missing_heartbeats(running)
                    time.sleep(_POLL_SECONDS)
                else:
                    return not running

    def is_out_of_time(self) -> bool:
        budget = self.options.budget_seconds
        return budget is not None and _sum_seconds(self.list_counted_trials()) >= budget

    def _needs_trial(self, trials: Sequence[FrozenTrial]) -> bool:
        is_spent = self.options.is_budget_spent(len(trials), _sum_seconds(trials))
        return not is_spent or not any(map(is_initial_trial, trials))

    def _start_missing_heartbeats(self, running: Sequence[FrozenTrial]) -> None:
        """Optuna never times out a trial whose worker was killed before its first heartbeat."""
        assert isinstance(self._storage, RDBStorage)
        for trial in running:
            if "values" not in trial.user_attrs and trial._trial_id not in self._awaited_trial_ids:
                self._awaited_trial_ids.add(trial._trial_id)
                self._storage.record_heartbeat(trial._trial_id)

    def _check_definition(self, definition: dict[str, Any]) -> None:
        stored = self.study.user_attrs.get("definition")
        if stored is None:
            self.study.set_user_attr("definition", definition)
        elif differences := [
            f"{name}={stored[name]}, not {value}"
            for name, value in definition.items()
            if stored.get(name, value) != value
        ]:
            raise PygmbrError(
                f"The study {self.study.study_name} has {'; '.join(differences)}. "
                "Choose another output_dir or, in a shared storage, another study_name."
            )


class TrialError(Exception):
    """The sampled options failed, as when a loss diverges. The search continues."""


def is_initial_trial(trial: FrozenTrial) -> bool:
    return trial.number == 0 or trial.user_attrs.get("is_initial", False)


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Suppress Optuna's log of each trial, and its warnings about experimental features."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _sum_seconds(trials: Sequence[FrozenTrial]) -> float:
    return sum(trial.user_attrs.get("seconds", 0) for trial in trials)


def _open_storage(options: SearchOptions) -> BaseStorage:
    if options.storage is None:
        return InMemoryStorage()
    try:
        return RDBStorage(
            # Optuna passes the URL to `str.format`.
            options.storage.replace("{", "{{").replace("}", "}}"),
            heartbeat_interval=max(1, options.worker_timeout // _HEARTBEATS_PER_TIMEOUT),
            grace_period=options.worker_timeout,
        )
    except (SQLAlchemyError, ImportError) as error:
        reason = str(error.__cause__ or error).splitlines()[0]
        raise PygmbrError(
            f"Cannot open storage, a database URL such as sqlite:///study.db: {reason}"
        ) from error
