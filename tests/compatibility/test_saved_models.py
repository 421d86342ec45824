"""Models saved by release 0.2.0 give the same results, and today's models store the same keys."""

import json
from pathlib import Path

import pytest
import safetensors.torch

import pygmbr
from pygmbr.models import get_model_class

RELEASE = Path(__file__).with_name("release_0_2_0")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())

for_each_model = pytest.mark.parametrize("name", EXPECTED)


@pytest.fixture(scope="module")
def split():
    events = pygmbr.read_events(RELEASE / "events.csv")
    return pygmbr.split_events(events, target="buy", rule="leave_one_out")


def read_manifest(model_directory):
    return json.loads((model_directory / "model.json").read_text())


def read_tensor_shapes(model_directory, roles):
    """Return the shape of each tensor in the files of `roles`, by (role, key)."""
    return {
        (role, key): tensor.shape
        for role, file in read_manifest(model_directory)["files"].items()
        if role in roles
        for key, tensor in safetensors.torch.load_file(model_directory / file["name"]).items()
    }


@for_each_model
def test_loaded_model_returns_stored_lists(name):
    expected = EXPECTED[name]["lists"]
    table = pygmbr.load(RELEASE / "models" / name).recommend(list(expected), k=5).to_pydict()
    expected_pairs = [(user, item) for user, scores in expected.items() for item in scores]
    assert list(zip(table["user"], table["item"], strict=True)) == expected_pairs
    expected_scores = [expected[user][item] for user, item in expected_pairs]
    assert table["score"] == pytest.approx(expected_scores, rel=1e-4, abs=1e-6)


@for_each_model
def test_loaded_model_evaluates_to_stored_metrics(name, split):
    expected = EXPECTED[name]["metrics"]
    metrics = pygmbr.evaluate(pygmbr.load(RELEASE / "models" / name), split)
    assert {metric: metrics[metric] for metric in expected} == pytest.approx(expected)


@for_each_model
def test_new_model_stores_same_keys_and_options(name, split, tmp_path):
    stored_directory = RELEASE / "models" / name
    options = read_manifest(stored_directory)["options"]
    model = pygmbr.create_model(name, **{**get_model_class(name).legacy_options, **options})
    pygmbr.fit(model, split, max_epochs=1, steps_per_epoch=1, progress=False).save(tmp_path)
    roles = read_manifest(stored_directory)["files"].keys() & {"weights", "encoding"}
    assert read_tensor_shapes(tmp_path, roles) == read_tensor_shapes(stored_directory, roles)
    # A release may add an option, but not drop or rename one.
    assert read_manifest(tmp_path)["options"].items() >= options.items()


def test_time_split_with_repeats_evaluates_with_stored_cutoffs():
    """Release 0.2.0 counted repeat purchases when it placed the default cut-offs."""
    directory = RELEASE / "time_split"
    cutoffs = json.loads((directory / "expected.json").read_text())
    expected = cutoffs.pop("metrics")
    model, events = pygmbr.load(directory / "model"), pygmbr.read_events(directory / "events.csv")
    with pytest.raises(pygmbr.PygmbrError, match="another split"):
        pygmbr.evaluate(model, pygmbr.split_events(events, target="buy"))
    metrics = pygmbr.evaluate(model, pygmbr.split_events(events, target="buy", **cutoffs))
    assert {metric: metrics[metric] for metric in expected} == pytest.approx(expected)
