import logging

import pyarrow as pa
import pytest
import yaml

from pygmbr import add_item_attributes, fit, split_events
from pygmbr.cli.recommend import run_recommend_command
from pygmbr.defaults import CONF_DIR
from tests.helpers import create_events
from tests.serving.helpers import ATTRIBUTES, FAST_TRAINING, ROWS


@pytest.fixture(scope="session")
def split():
    return split_events(create_events(ROWS))


@pytest.fixture(scope="session")
def visited(split):
    return fit("visited", split, **FAST_TRAINING)


@pytest.fixture(scope="session")
def lightgcn(split):
    return fit("lightgcn", split, **FAST_TRAINING)


@pytest.fixture(scope="session")
def shop():
    """A `visited` model with item attributes."""
    events = add_item_attributes(create_events(ROWS), pa.Table.from_pylist([*ATTRIBUTES.values()]))
    return fit("visited", split_events(events), **FAST_TRAINING)


@pytest.fixture(params=["visited", "lightgcn"])
def recommender(request):
    """An inductive model, rebuilt from its history, and a transductive one, with an encoding."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def log_capture(caplog, monkeypatch):
    """Capture the package's logger, even if an entry point disabled its propagation."""
    monkeypatch.setattr(logging.getLogger("pygmbr"), "propagate", True)
    caplog.set_level(logging.INFO, "pygmbr")
    return caplog


@pytest.fixture
def run_command(visited, tmp_path, monkeypatch):
    """Run the command in `tmp_path`, where `visited` is saved as `model`."""
    monkeypatch.chdir(tmp_path)
    visited.save("model")
    defaults = yaml.safe_load((CONF_DIR / "recommend.yaml").read_text()) | {"model_dir": "model"}
    return lambda **options: run_recommend_command(defaults | options)
