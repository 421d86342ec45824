from contextlib import ExitStack
from threading import Thread

import pyarrow as pa
import pytest

import pygmbr
from pygmbr.serving.http.server import open_server
from tests.serving.helpers import FAST_TRAINING
from tests.serving.http.client import Client


@pytest.fixture(scope="session")
def shop_split():
    events = pygmbr.generate_events(users=60, items=40)
    ids = events.items.ids.to_pylist()
    columns = {
        "item": ids,
        "category": [("sofa", "lamp", "rug")[index % 3] for index in range(len(ids))],
        "price": [25.5 * index for index in range(len(ids))],
    }
    return pygmbr.split_events(pygmbr.add_item_attributes(events, pa.table(columns)))


@pytest.fixture(scope="session")
def shop_models(shop_split):
    return {name: pygmbr.fit(name, shop_split, **FAST_TRAINING) for name in ("funnel", "mfbpr")}


@pytest.fixture
def model_dir(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def start_server(shop_models, model_dir):
    """Return a function that serves a model from `model_dir` on loopback, and returns a client."""

    def start_server(name="funnel", token=None):
        shop_models[name].save(model_dir)
        options = {"model_class": None, "host": "127.0.0.1", "port": 0, "reload_seconds": 0.02}
        server = stack.enter_context(open_server(model_dir, token=token, **options))
        thread = Thread(target=server.run)
        thread.start()
        stack.callback(thread.join)
        stack.callback(server.stop)
        return stack.enter_context(Client(server.url))

    with ExitStack() as stack:
        yield start_server
