import json
import os
import resource
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from pygmbr import LightGCN, Popularity, PygmbrError, fit, load, split_events
from pygmbr.data.graph import build_graph
from pygmbr.models.trending import ActivityWeights, compute_activity
from pygmbr.serving import store
from tests.helpers import create_events
from tests.serving.helpers import FAST_TRAINING, ROWS, create_frame, group_items

FORMAT_1 = Path(__file__).with_name("format_1")


def list_file_names(directory):
    return {path.name for path in directory.iterdir()}


def test_round_trip_preserves_rows_and_files(recommender, tmp_path):
    recommender.save(tmp_path / "a")
    loaded = load(tmp_path / "a")
    assert loaded.recommend().equals(recommender.recommend())
    loaded.save(tmp_path / "b")
    assert load(tmp_path / "b", type(recommender.ranker.model)).version == loaded.version
    assert list_file_names(tmp_path / "a") == list_file_names(tmp_path / "b")
    assert {Path(n).suffix for n in list_file_names(tmp_path / "a")} == {
        *(".json", ".parquet", ".safetensors", ".lock")
    }


def test_version_identifies_content(visited, lightgcn, tmp_path):
    versions = []
    for model in (visited, visited, lightgcn):
        model.save(tmp_path)
        versions.append(store.read_model_version(tmp_path))
        assert load(tmp_path).version == versions[-1]
    assert versions[0] == versions[1] != versions[2]
    assert load(tmp_path).with_events(create_frame([("u1", "i1", "buy")])).version is None


def test_rebuild_keeps_selected_fallback_weights(visited, tmp_path):
    visited.save(tmp_path)
    events = create_frame([("new", "i1", "view")])
    updated = load(tmp_path).with_events(events)
    weights = visited.trained.graph.activity_weights
    assert weights != ActivityWeights()
    expected = compute_activity(
        build_graph(updated.artifact.history, visited.artifact.task), weights
    )
    assert torch.equal(updated.ranker.popularity, expected)


def test_tested_model_has_no_held_out_events(recommender, split, tmp_path):
    recommender.save(tmp_path)
    graph = split.graph()
    assert len(load(tmp_path).ranker.events) == len(split.events)
    assert len(load(tmp_path).restrict_to_graph(graph).ranker.events) == len(graph.events)


def test_subclass_loads_as_itself(split, tmp_path):
    class Reversed(Popularity):
        def score(self, encoding, users):
            return -super().score(encoding, users)

    fitted = fit(Reversed(), split, **FAST_TRAINING)
    fitted.save(tmp_path)
    assert not fitted.recommend().equals(fit("popularity", split, **FAST_TRAINING).recommend())
    for loaded in (load(tmp_path), load(tmp_path, model_class=Reversed)):
        assert loaded.recommend().equals(fitted.recommend())
    with pytest.raises(PygmbrError, match=r"saved as .*Reversed"):
        load(tmp_path, model_class=Popularity)


def test_save_to_uri_raises(visited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PygmbrError, match="dbfs: URI"):
        visited.save("dbfs:/models/shop")
    assert not list_file_names(tmp_path)


def test_transductive_model_loads_without_build(split, tmp_path, monkeypatch):
    model = fit(LightGCN(dim=np.int64(4)), split, **FAST_TRAINING)
    model.save(tmp_path)
    monkeypatch.setattr(LightGCN, "build", None)
    assert load(tmp_path).recommend().equals(model.recommend())
    weights = safetensors.torch.load_file(next(tmp_path.glob("weights-*")))
    assert torch.equal(weights["table"], model.trained.model.table)


def test_round_trip_preserves_unusual_ids(tmp_path):
    unusual_ids = [
        "007",
        "7",
        "1e3",
        "9223372036854775807",
        "é",
        "e\u0301",
        " a",
        'q"',
        "a\nb",
        "null",
    ]
    rows = [(u, i, "buy" if u == i else "view") for u in unusual_ids for i in unusual_ids]
    rows += [("regular", item, "buy") for item in unusual_ids]
    fit("visited", split_events(create_events(rows)), **FAST_TRAINING).save(tmp_path)
    actual = group_items(load(tmp_path).recommend(unusual_ids))
    assert {u: set(items) for u, items in actual.items()} == {
        u: set(unusual_ids) - {u} for u in unusual_ids
    }


@pytest.mark.parametrize("name", ["lightgcn", "visited", "ease", "cascadingrank", "funnel"])
def test_loads_format_1(name):
    """Release 0.1.0 wrote these directories from generated events. Do not regenerate them."""
    expected = json.loads((FORMAT_1 / "lists.json").read_text())[name]
    model = load(FORMAT_1 / name)
    assert model.ranker.model.name == name
    assert group_items(model.recommend(list(expected["plain"]), k=3)) == expected["plain"]
    events = create_frame([("new", "i1", "cart"), ("u1", expected["plain"]["u1"][0], "buy")])
    assert (
        group_items(model.recommend(["u1", "new"], k=3, events=events)) == expected["with_events"]
    )


@pytest.mark.parametrize("corruption", ["missing", "cut", "flipped"])
def test_error_names_corrupt_file(recommender, tmp_path, corruption):
    recommender.save(tmp_path)
    for path in tmp_path.glob("[!.]*"):
        complete = path.read_bytes()
        middle = len(complete) // 2
        flipped = bytes([complete[middle] ^ 1]) + complete[middle + 1 :]
        path.unlink()
        if corruption != "missing":
            path.write_bytes(complete[:middle] + flipped * (corruption == "flipped"))
        with pytest.raises(PygmbrError, match=path.name):
            load(tmp_path)
        path.write_bytes(complete)


def test_newer_format_and_run_directory_raise(visited, tmp_path):
    visited.save(tmp_path / "model")
    with pytest.raises(PygmbrError, match=r"Did you mean .*model\?"):
        load(tmp_path)
    (tmp_path / "model" / "model.json").write_text('{"pygmbr_format": 3}')
    with pytest.raises(PygmbrError, match=r"format 3.*Upgrade"):
        load(tmp_path / "model")


def test_save_replaces_only_model_files(visited, lightgcn, tmp_path):
    directory, user_files = (
        tmp_path / "used",
        {"events.parquet", "weights-best.safetensors", "a.part"},
    )
    visited.save(directory)
    for name in user_files:
        (directory / name).write_text("mine")
    lightgcn.save(directory)
    lightgcn.save(tmp_path / "fresh")
    assert list_file_names(directory) == list_file_names(tmp_path / "fresh") | user_files

    (tmp_path / "model.json").write_text('{"layers": []}')
    for occupied_path in (tmp_path, tmp_path / "model.json"):
        with pytest.raises(PygmbrError, match="Could not save"):
            visited.save(occupied_path)
    assert (tmp_path / "model.json").read_text() == '{"layers": []}'


def test_load_retries_after_concurrent_save(visited, lightgcn, tmp_path, monkeypatch):
    visited.save(tmp_path)

    def replace_first(*arguments, **entry):
        monkeypatch.undo()
        if entry["name"].startswith("ranking"):
            lightgcn.save(tmp_path)
        else:
            monkeypatch.setattr(store, "_read_file", replace_first)
        return read(*arguments, **entry)

    read = store._read_file
    monkeypatch.setattr(store, "_read_file", replace_first)
    assert load(tmp_path).recommend().equals(lightgcn.recommend())


def save_until_killed(model, directory, step):
    """Save in a child that gets SIGKILL at its `step`-th file operation; return whether it did."""
    if child := os.fork():
        _, status = os.waitpid(child, 0)
        assert os.waitstatus_to_exitcode(status) in (0, -signal.SIGKILL)
        return status != 0
    steps = count()

    def kill_at_step(event, _):
        if event in ("open", "os.rename", "os.remove") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(kill_at_step)
        model.save(directory)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_killed_save_leaves_old_or_new_model(visited, tmp_path):
    new = visited.with_events(create_frame([("new", "i1", "buy")]))
    outcomes, directory = [], tmp_path / "model"
    visited.save(directory)
    clean = list_file_names(directory)
    for step in count():
        killed = save_until_killed(new, directory, step)
        rows = load(directory).recommend()
        outcomes.append(rows.equals(new.recommend()))
        assert outcomes[-1] or rows.equals(visited.recommend())
        visited.save(directory)
        assert list_file_names(directory) == clean
        if not killed:
            break
    assert outcomes == sorted(outcomes) and outcomes.count(False) > 10 and sum(outcomes) > 1


@pytest.mark.parametrize("limit", [0, 700, 5000])
def test_full_disk_raises_and_keeps_old_model(visited, tmp_path, limit):
    larger = fit("lightgcn", split_events(create_events(ROWS[:300])), **FAST_TRAINING)
    visited.save(tmp_path)
    before, limits = list_file_names(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(PygmbrError, match=r"Could not save .* unchanged.*File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            larger.save(tmp_path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list_file_names(tmp_path) == before
    assert load(tmp_path).recommend().equals(visited.recommend())
