import inspect
import re
import subprocess
import sys
from annotationlib import Format
from pathlib import Path

import numpy as np
import pytest

import pygmbr
from pygmbr import PygmbrError, api, nn, testing
from pygmbr.data.demo import events_table
from pygmbr.defaults import list_choices
from tests.serving.helpers import FAST_TRAINING, group_items, list_event_rows


@pytest.fixture(scope="module")
def split():
    log = events_table(pygmbr.generate_events(users=60, items=40, events_per_user=25))
    return pygmbr.split_events(pygmbr.read_events(log.to_pandas()), target="buy")


@pytest.fixture(scope="module")
def fitted(split):
    return pygmbr.fit(pygmbr.LightGCN(dim=8), split, **FAST_TRAINING)


def test_import_is_lazy_and_needs_no_hydra():
    script = """
import sys, pygmbr, pygmbr.errors
assert not hasattr(pygmbr, "nothing") and "torch" not in sys.modules
pygmbr.fit("visited", pygmbr.load_dataset("demo", users=50, items=30)).recommend()
assert not {"hydra", "omegaconf", "pyspark"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_exports_api_and_model_classes():
    classes = [type(pygmbr.create_model(name)) for name in list_choices("model")]
    assert pygmbr.__all__ == [*api.__all__, *(kind.__name__ for kind in classes)]
    assert [getattr(pygmbr, kind.__name__) for kind in classes] == classes
    assert set(pygmbr.__all__) <= set(dir(pygmbr))
    assert not hasattr(pygmbr, "Lightgcn")


def test_reference_lists_every_public_name_and_parameter():
    documented = set(re.findall(r"\w+", (Path(__file__).parents[1] / "docs/python.md").read_text()))
    functions = [value for name in api.__all__ if inspect.isfunction(value := getattr(api, name))]
    parameters = {
        name
        for function in functions
        for name in inspect.signature(function, annotation_format=Format.STRING).parameters
    }
    assert {*pygmbr.__all__, *nn.__all__, *testing.__all__, *parameters} - documented == set()


@pytest.mark.parametrize("protocol", ["holdout", "refit"])
def test_evaluate_scores_tested_lists(split, protocol, tmp_path):
    model = pygmbr.fit("visited", split, protocol, **FAST_TRAINING)
    held_out = list_event_rows(split.get_held_out(pygmbr.Part.TEST))
    actual = group_items(
        model.restrict_to_graph(model.trained.graph).recommend([user for user, _, _ in held_out])
    )
    hits = {user for user, item, _ in held_out if item in actual[user]}
    metrics = pygmbr.evaluate(model, split)
    assert metrics["hr@10"] == pytest.approx(len(hits) / len(actual)) and hits
    model.save(tmp_path)
    assert pygmbr.evaluate(pygmbr.load(tmp_path), split) == metrics


def test_fit_is_seeded_and_does_not_mutate_model(split, fitted):
    model = pygmbr.LightGCN(dim=8)
    assert pygmbr.fit(model, split, **FAST_TRAINING).recommend().equals(fitted.recommend())
    assert (
        not pygmbr.fit(model, split, seed=1, **FAST_TRAINING).recommend().equals(fitted.recommend())
    )
    assert not model.state_dict()
    assert fitted.trained.history and "ndcg@10" in fitted.trained.validation


def test_refit_uses_whole_log(split, fitted):
    final = pygmbr.refit(fitted, split)
    actual = group_items(final.recommend(k=99))
    assert len(actual) == len(np.unique(split.events.user))
    assert not any(
        item in actual[user] for user, item, b in list_event_rows(split.events) if b == "buy"
    )
    assert final.trained.best_epoch == fitted.trained.best_epoch


def test_evaluate_rejects_model_exposed_to_test_events(split, fitted, tmp_path):
    pygmbr.refit(fitted, split).save(tmp_path)
    with pytest.raises(PygmbrError, match="whole log"):
        pygmbr.evaluate(pygmbr.load(tmp_path), split)
    with pytest.raises(PygmbrError, match="later events"):
        pygmbr.evaluate(fitted.with_events(split.events), split)
    with pytest.raises(PygmbrError, match="another split"):
        pygmbr.evaluate(fitted, pygmbr.split_events(split.events, rule="leave_one_out"))
    with pytest.raises(PygmbrError, match="can be refitted"):
        pygmbr.refit(pygmbr.load(tmp_path), split)


def test_invalid_arguments_raise(split):
    with pytest.raises(PygmbrError, match="split_events"):
        pygmbr.fit("visited", split.events)
    with pytest.raises(PygmbrError, match="not a class"):
        pygmbr.fit(pygmbr.Visited, split)
    with pytest.raises(PygmbrError, match="Did you mean 'max_epochs'"):
        pygmbr.fit("visited", split, max_epoch=2)
