"""`pygmbr.tune_model`: the budget, the selection, pruning and the trials' data."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import optuna
import pytest

import pygmbr
from pygmbr.data.events import Part
from pygmbr.defaults import ZOO_CLASS_NAMES, load_group_defaults
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.training.options import TrainerOptions
from pygmbr.tuning import search
from pygmbr.tuning.space import OptionSpace
from pygmbr.tuning.validation import prepare_trial_data
from tests.helpers import get_edge_set, get_held_out_set

SHORT_SCHEDULE = {"max_epochs": 4, "validate_every": 1, "progress": False, "device": "cpu"}


@pytest.fixture(scope="module")
def split():
    return pygmbr.load_dataset("demo", users=150, items=60)


@pytest.fixture(scope="module")
def result(split):
    return pygmbr.tune_model("mfbpr", split, trial_count=12, **SHORT_SCHEDULE)


def list_outcomes(result):
    return [(trial.state, trial.score, trial.values) for trial in result.trials]


@pytest.mark.parametrize("name", ZOO_CLASS_NAMES)
def test_zoo_space_is_valid_and_contains_the_defaults(name):
    model = pygmbr.create_model(name)
    space = OptionSpace.from_model(model, TrainerOptions.for_model(model), ())
    numeric = {n for n, value in space.get_initial_values().items() if value != "auto"}
    assert set(space.encode_initial_point()) >= numeric & set(model.search_space)


def test_bcipm_space_covers_the_grid_of_its_paper():
    grid = load_group_defaults("experiment", "bcipm_grid")["hydra"]["sweeper"]["params"]
    for name, values in grid.items():
        domain = pygmbr.BCIPM.search_space[name]
        assert all(domain.low <= float(value) <= domain.high for value in values.split(","))


def test_first_trial_is_the_defaults_and_the_best_is_no_worse(split, result):
    default = pygmbr.fit("mfbpr", split, **SHORT_SCHEDULE).trained.validation["ndcg@10"]
    assert result.trials[0] == result.default_trial
    assert result.default_trial.score == default
    best = pygmbr.fit(result.model, split, **result.trainer_options, device="cpu").trained
    assert best.validation["ndcg@10"] == result.best_trial.score >= default
    assert result.best_trial.score == max(t.score for t in result.trials if t.state == "complete")


def test_budget_includes_pruned_trials(result):
    assert len({str(trial.values) for trial in result.trials}) == len(result.trials) == 12
    assert {trial.state for trial in result.trials} == {"complete", "pruned"}


def test_permuting_test_items_changes_no_trial(split, result):
    item, is_test = split.events.item.copy(), split.events.part == Part.TEST
    item[is_test] = np.random.default_rng(0).permutation(item[is_test])
    permuted = replace(split, events=replace(split.events, item=item))
    assert get_held_out_set(permuted, Part.TEST) != get_held_out_set(split, Part.TEST)
    other = pygmbr.tune_model("mfbpr", permuted, trial_count=12, **SHORT_SCHEDULE)
    assert other.settings == result.settings
    assert list_outcomes(other) == list_outcomes(result)


def test_resumed_search_equals_an_uninterrupted_one(split, result, tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    for trial_count in (3, 7):
        resumed = pygmbr.tune_model("mfbpr", split, trial_count, storage=storage, **SHORT_SCHEDULE)
    assert list_outcomes(resumed) == list_outcomes(result)[:7]
    with pytest.raises(pygmbr.PygmbrError, match="has seed=0, not 1"):
        pygmbr.tune_model("mfbpr", split, 8, storage=storage, seed=1, **SHORT_SCHEDULE)


def test_time_budget_stops_the_running_trial(split, monkeypatch):
    """Each reading of the clock takes a second: one per epoch, and one at the trial's end."""
    seconds = iter(range(1000))
    monkeypatch.setattr(search, "time", SimpleNamespace(perf_counter=lambda: next(seconds)))
    result = pygmbr.tune_model("mfbpr", split, budget_seconds=12, **SHORT_SCHEDULE)
    outcomes = [(trial.state, trial.seconds) for trial in result.trials]
    assert outcomes == [("complete", 5), ("complete", 5), ("pruned", 3)]
    result = pygmbr.tune_model("mfbpr", split, budget_seconds=1, **SHORT_SCHEDULE)
    assert [trial.state for trial in result.trials] == ["complete"]


def test_importance_finds_the_option_that_matters(split):
    space = {"trainer.lr": LogUniform(1e-5, 0.1), "trainer.validation_users": Uniform(1000, 30000)}
    result = pygmbr.tune_model("mfbpr", split, 16, search_space=space, **SHORT_SCHEDULE)
    assert result.importances["trainer.lr"] > result.importances["trainer.validation_users"]
    assert sum(result.importances.values()) == pytest.approx(1)


def test_given_options_are_not_searched(split):
    result = pygmbr.tune_model(pygmbr.MFBPR(l2=0.5), split, 2, lr=0.05, **SHORT_SCHEDULE)
    assert {name for trial in result.trials for name in trial.values} == {"model.negatives"}
    assert result.model.l2 == result.settings["model"]["l2"] == 0.5


def test_model_without_a_space_has_one_trial(split):
    result = pygmbr.tune_model("popularity", split)
    assert len(result.trials) == 1
    assert result.settings == {"model": {}, "trainer": {}}


def test_failed_trial_counts_and_the_search_continues(split):
    result = pygmbr.tune_model("mfbpr", split, 3, search_space={"trainer.lr": [1e30]}, max_epochs=3)
    assert [trial.state for trial in result.trials] == ["complete", "failed", "failed"]
    assert result.trials[1].error
    assert result.trainer_options["lr"] == pygmbr.MFBPR.trainer_defaults["lr"]


def test_trial_without_a_heartbeat_is_replaced(split, tmp_path, monkeypatch):
    """Its worker was killed immediately after starting it."""
    storage = f"sqlite:///{tmp_path}/study.db"
    optuna.create_study(storage=storage, study_name="pygmbr/ease", direction="maximize").ask()
    options = search.SearchOptions(trial_count=2, storage=storage, worker_timeout=2)
    space = OptionSpace.from_model(pygmbr.EASE(), TrainerOptions.for_model("ease"), ())
    result = search.Search(space, prepare_trial_data(split), options, 0).run_trials()
    assert len(result.trials) == 2
    assert result.default_trial.values == {"model.l2": "auto"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"search_space": {"model.l3": [1]}}, "Did you mean 'model.l2'"),
        ({"search_space": {"model.l2": LogUniform(0.0, 1.0)}}, "low > 0"),
        ({"search_space": {"model.l2": (0.1, 0.5)}}, "must be a list of choices"),
        ({"search_space": {"model.dim": Uniform(0, 8)}}, "model.dim must be an integer of"),
        ({"trial_count": 0}, "trial_count must be"),
        ({"storage": "study.db"}, "a database URL"),
    ],
)
def test_invalid_argument_raises(split, arguments, message):
    with pytest.raises(pygmbr.PygmbrError, match=message):
        pygmbr.tune_model("mfbpr", split, **arguments)


def test_biased_validation_is_replaced_by_pairs_from_every_behavior(split):
    task = replace(split.task, rule="given", scope="all")
    events = replace(split.events, time=None)
    biased = replace(split, events=events, task=task, has_biased_validation=True)
    trial_split = prepare_trial_data(biased).split
    held_out, graph = get_held_out_set(trial_split, Part.VALIDATION), trial_split.graph()
    assert len(held_out) > 50
    assert held_out <= get_edge_set(biased.graph(), "buy")
    assert held_out & get_edge_set(biased.graph(), "view")
    assert not any(held_out & get_edge_set(graph, behavior) for behavior in graph.behaviors)
    assert not (trial_split.events.part == Part.TEST).any()

    # The final training must not select anything on the given validation pairs.
    result = pygmbr.tune_model("mfbpr", biased, 1, **SHORT_SCHEDULE)
    selected = pygmbr.fit("mfbpr", trial_split, **SHORT_SCHEDULE).trained
    final = pygmbr.fit(result.model, biased, **result.trainer_options).trained
    assert final.epochs == final.best_epoch == selected.best_epoch
    assert not any("validation/ndcg@10" in epoch for epoch in final.history)
    assert pygmbr.tune_model("ease", biased, 1).model.l2 != "auto"
