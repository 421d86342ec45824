"""The outcome of a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.trial import FrozenTrial, TrialState

from pygmbr.models.base import Model
from pygmbr.tuning.space import OptionSpace, Values, group_by_section
from pygmbr.tuning.study import is_initial_trial, silence_optuna

_MIN_TRIALS_FOR_IMPORTANCE = 8
_TOP_QUANTILE = 0.25


class TrialResult(NamedTuple):
    """`state` is `complete`, `pruned` or `failed`. A pruned trial's `score` is its best so far."""

    number: int
    state: str
    score: float | None
    seconds: float
    values: Values
    error: str | None


@dataclass(frozen=True, eq=False)
class TuningResult:
    """The best options of a search: `pygmbr.fit(result.model, split, **result.trainer_options)`.

    Attributes:
        model: an untrained model with the best options.
        settings: the sections `model` and `trainer` of `best.yaml`: the searched options, and the
            others that differ from the model's defaults.
        best_trial, default_trial: their `score` is the validation NDCG@10.
        importances: by searched option, summing to 1. Empty if there are too few trials.
    """

    model: Model
    settings: dict[str, dict[str, Any]]
    best_trial: TrialResult
    default_trial: TrialResult
    trials: list[TrialResult]
    importances: dict[str, float]

    @property
    def trainer_options(self) -> dict[str, Any]:
        return self.settings["trainer"]


def summarize_trials(space: OptionSpace, trials: Sequence[FrozenTrial]) -> TuningResult:
    """Select the best complete trial. A tie goes to the defaults, and then to the earlier trial."""
    results = {trial.number: TrialResult(**trial.user_attrs["result"]) for trial in trials}
    initial = next(filter(is_initial_trial, trials))
    complete = (trial for trial in trials if trial.state == TrialState.COMPLETE)
    best = max([initial, *complete], key=lambda trial: trial.values[0])
    values = space.list_changed_values() | results[best.number].values | best.user_attrs["selected"]
    return TuningResult(
        model=space.apply_values(values)[0],
        settings=group_by_section(values),
        best_trial=results[best.number],
        default_trial=results[initial.number],
        trials=list(results.values()),
        importances=_compute_importances(trials, results),
    )


def _compute_importances(
    trials: Sequence[FrozenTrial], results: dict[int, TrialResult]
) -> dict[str, float]:
    """PED-ANOVA. Pruned trials are included, since the complete ones are only the good region."""
    scored = [
        optuna.create_trial(params=trial.params, distributions=trial.distributions, value=score)
        for trial in trials
        if (score := results[trial.number].score) is not None
    ]
    scores = [trial.values[0] for trial in scored]
    if len(scored) < _MIN_TRIALS_FOR_IMPORTANCE or np.quantile(scores, 1 - _TOP_QUANTILE) == min(
        scores
    ):
        return {}
    with silence_optuna():
        study = optuna.create_study(direction="maximize")
        study.add_trials(scored)
        evaluator = PedAnovaImportanceEvaluator(target_quantile=_TOP_QUANTILE)
        importances = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name: float(importance) for name, importance in importances.items()}
