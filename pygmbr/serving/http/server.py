"""Listening on a socket and running the application under uvicorn."""

import logging
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import uvicorn

from pygmbr.errors import PygmbrError
from pygmbr.options import Between, check_value
from pygmbr.serving.http.app import create_app
from pygmbr.serving.http.metrics import Metrics
from pygmbr.serving.http.reloading import ModelReloader

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "PYGMBR_TOKEN"
# Above the 60 s of common load balancers, which would otherwise reuse a connection as it closes.
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 20


@dataclass(frozen=True)
class Server:
    """A server whose socket is listening. `run` handles requests until `stop` or a signal."""

    uvicorn_server: uvicorn.Server
    listener: socket.socket

    @property
    def url(self) -> str:
        host, port = self.listener.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self) -> None:
        logger.info("Serving on %s", self.url)
        self.uvicorn_server.run([self.listener])

    def stop(self) -> None:
        self.uvicorn_server.should_exit = True


@contextmanager
def open_server(
    model_dir: Path,
    *,
    model_class: str | None,
    host: str,
    port: int,
    token: str | None,
    reload_seconds: float,
) -> Iterator[Server]:
    """Load the model, and then listen. The parameters are those of `conf/serve.yaml`."""
    check_value("host", host, str)
    check_value("port", port, Annotated[int, Between(0, 65535)])
    check_value("reload_seconds", reload_seconds, Annotated[float, Between(0.01, 86400)])
    family, address = _resolve_address(host, port)
    if token is None and not ip_address(address[0]).is_loopback:
        raise PygmbrError(
            f"host={host} is not a loopback address, so a bearer token is required. "
            f"Set the environment variable {TOKEN_VARIABLE}, or token_file."
        )
    metrics = Metrics()
    reloader = ModelReloader(model_dir, model_class, metrics)
    with (
        socket.create_server(address, family=family) as listener,
        ThreadPoolExecutor(1) as executor,
        reloader.watch_directory(reload_seconds),
    ):
        # Connections inherit it. Without it, a response's body waits for the ACK of its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        config = uvicorn.Config(
            create_app(reloader, metrics, executor, token),
            access_log=False,  # A URL may contain ids.
            log_config=None,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        yield Server(uvicorn.Server(config), listener)


def _resolve_address(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise PygmbrError(f"Cannot resolve host={host}: {error}.") from error
    return family, (str(address[0]), port)
