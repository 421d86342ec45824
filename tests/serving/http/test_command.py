"""`python -m pygmbr.serve`."""

import os
import signal
import socket
import subprocess
import sys
from argparse import ArgumentParser

import pytest

from pygmbr.cli import serve
from pygmbr.errors import PygmbrError
from pygmbr.serving.http.server import TOKEN_VARIABLE, open_server
from tests.serving.http.client import RECOMMENDATIONS, SIMILAR_ITEMS, Client, list_items


def test_command_serves_without_logging_ids_or_token(shop_models, model_dir, tmp_path):
    shop_models["funnel"].save(model_dir)
    command = [sys.executable, "-m", "pygmbr.serve", f"model_dir={model_dir}", "port=0"]
    environment = os.environ | {
        TOKEN_VARIABLE: "private-token",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as process:
        try:
            log = ""
            while "Serving on" not in log:
                line = process.stdout.readline()
                assert line, log
                log += line
            with Client(log.split()[-1]) as client:
                assert client.url.startswith("http://127.0.0.1:")
                assert client.get("/metrics").status_code == 401
                client.headers["Authorization"] = "Bearer private-token"
                body = {"user": "private-user", "deny": ["private-item"]}
                expected = shop_models["funnel"].recommend("private-user")["item"].to_pylist()
                assert list_items(client.post(RECOMMENDATIONS, json=body)) == expected
                assert client.post(SIMILAR_ITEMS, json={"item": "private-item"}).ok
                assert client.get("/users/private-user").status_code == 404
                assert client.get_metric("pygmbr_requests_total", route="other", status="404") == 1
                log += client.get("/metrics").text
        finally:
            process.terminate()
        assert "private" not in log + process.communicate(timeout=60)[0]
    assert process.returncode == -signal.SIGTERM
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_job_runs_without_argparse_patch(monkeypatch):
    methods = []
    monkeypatch.setattr(serve, "run_job", lambda _: methods.append(ArgumentParser.add_argument))
    monkeypatch.setattr(sys, "argv", ["serve"])
    serve.main()
    assert methods == [ArgumentParser.add_argument]


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_other_addresses_require_token(host, model_dir, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("opened a socket"))
    options = {"model_class": None, "port": 0, "token": None, "reload_seconds": 1}
    with (
        pytest.raises(PygmbrError, match=TOKEN_VARIABLE),
        open_server(model_dir, host=host, **options),
    ):
        pass


def test_token_comes_from_file_or_environment(tmp_path, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    assert serve.read_token(None, TOKEN_VARIABLE) is None
    monkeypatch.setenv(TOKEN_VARIABLE, "")
    with pytest.raises(PygmbrError, match=TOKEN_VARIABLE):
        serve.read_token(None, TOKEN_VARIABLE)
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfabc\r\n")
    assert serve.read_token(str(tmp_path / "token"), TOKEN_VARIABLE) == "abc"
