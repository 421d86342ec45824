from unittest.mock import Mock

import pytest

from pygmbr.errors import PygmbrError
from pygmbr.models.declared_defaults import load_model_defaults
from pygmbr.reporting import dashboard
from pygmbr.runs.stored_options import flatten_options
from pygmbr.runs.tracking import import_wandb


@pytest.fixture
def mock_login(monkeypatch):
    """Replace `wandb.login` and the client's mode, while the real client stays offline."""
    monkeypatch.setattr(dashboard, "get_client_mode", lambda: "online")
    monkeypatch.setattr(import_wandb(), "login", login := Mock(return_value=True))
    return login


def test_view_has_every_panel_type(mock_login, monkeypatch):
    upsert_view = Mock(side_effect=ConnectionError("no server"))
    monkeypatch.setattr("wandb_workspaces.workspaces._api.upsert_view2", upsert_view)
    with pytest.raises(PygmbrError, match="could not save the dashboard in team/shop: no server"):
        dashboard.create_dashboard("team/shop")
    (view,) = upsert_view.call_args.args
    spec = view.spec.model_dump_json(by_alias=True)
    assert (view.entity, view.project) == ("team", "shop")
    for text in ("Parallel Coordinates", "Run History Line Plot", "Bar Chart", "model.value.beta"):
        assert text in spec


def test_sweep_axes_are_bcipm_options():
    assert set(dashboard.SWEEP_AXES) <= set(flatten_options(load_model_defaults("bcipm")))


def test_target_without_entity_raises():
    with pytest.raises(PygmbrError, match="ENTITY/PROJECT"):
        dashboard.create_dashboard("shop")


def test_missing_api_key_raises_without_prompt(mock_login):
    mock_login.return_value = False
    with pytest.raises(PygmbrError, match="API key"):
        dashboard.create_dashboard("team/shop")
    assert mock_login.call_args.kwargs["prompt"] is False


@pytest.mark.parametrize("client_mode", ["offline", "disabled"])
def test_client_mode_is_not_reported_as_missing_key(mock_login, monkeypatch, client_mode):
    monkeypatch.setattr(dashboard, "get_client_mode", lambda: client_mode)
    with pytest.raises(PygmbrError, match=f"mode is {client_mode}"):
        dashboard.create_dashboard("team/shop")
