"""Replacing the model of a running server."""

import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from pygmbr.serving.recommender import Recommender
from pygmbr.serving.store import read_model_version
from tests.serving.http.client import RECOMMENDATIONS, Client, list_items, wait_until


@pytest.fixture
def user(shop_split):
    return shop_split.events.users.ids[0].as_py()


def test_replacement_under_load_drops_no_request(
    start_server, shop_models, model_dir, user, monkeypatch
):
    loaded, load = weakref.WeakSet(), Recommender.load

    def record_load(*arguments):
        loaded.add((recommender := load(*arguments)).artifact)
        return recommender

    monkeypatch.setattr(Recommender, "load", record_load)
    client, stopped = start_server(), Event()
    responses, expected = [], {}

    def post_until_stopped():
        with Client(client.url) as other:
            while not stopped.is_set():
                response = other.post(RECOMMENDATIONS, json={"user": user})
                responses.append((response.headers.get("X-Model-Version"), list_items(response)))

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(post_until_stopped) for _ in range(4)]
        try:
            for name in ["funnel", "mfbpr"] * 2:
                shop_models[name].save(model_dir)
                version = read_model_version(model_dir)
                expected[version] = shop_models[name].recommend(user)["item"].to_pylist()
                wait_until(lambda v=version: responses and responses[-1][0] == v)
        finally:
            stopped.set()
    for future in futures:
        future.result()
    assert len({tuple(items) for items in expected.values()}) == 2
    assert all(items == expected[version] for version, items in responses)
    wait_until(lambda: client.get_metric("pygmbr_model_reloads_total", result="success") == 3)
    wait_until(lambda: len(loaded) == 1)


def truncate_files(directory):
    for path in directory.iterdir():
        path.write_bytes(b"")


@pytest.mark.parametrize("damage", [truncate_files, shutil.rmtree])
def test_damaged_directory_keeps_model(damage, start_server, model_dir, user):
    client = start_server("mfbpr")
    expected = client.post(RECOMMENDATIONS, json={"user": user}).json()
    damage(model_dir)
    wait_until(lambda: client.get_metric("pygmbr_model_reloads_total", result="failure"))
    assert client.post(RECOMMENDATIONS, json={"user": user}).json() == expected


def test_incomplete_copy_is_loaded_once_complete(
    start_server, shop_models, model_dir, tmp_path, log_capture
):
    client, source = start_server(), tmp_path / "source"
    old_version = client.get_version()
    shop_models["mfbpr"].save(source)
    (model_dir / "next.json").write_bytes((source / "model.json").read_bytes())
    (model_dir / "next.json").replace(model_dir / "model.json")
    wait_until(lambda: client.get_metric("pygmbr_model_reloads_total", result="failure") > 1)
    assert client.get_version() == old_version
    assert log_capture.text.count(f"Keeping version {old_version}") == 1
    shutil.copytree(source, model_dir, dirs_exist_ok=True)
    wait_until(lambda: client.get_version() == read_model_version(source))
