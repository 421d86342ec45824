"""ASGI middleware for what precedes routing: metrics, access control and the body's limits.

The server disables WebSockets and lifespan events, so every scope is an HTTP request.
"""

import hmac
import logging
import time
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pygmbr.serving.http.errors import create_error_response, describe_failure
from pygmbr.serving.http.metrics import Metrics
from pygmbr.serving.http.schemas import MAX_BODY_BYTES

logger = logging.getLogger(__name__)

# Probes and browsers send no token, and these responses contain no data of the model.
_PUBLIC_PATHS = ("/healthz", "/docs", "/openapi.json")


class MetricsMiddleware:
    """Counts and times responses, and turns a failure into a 500 before uvicorn logs its text."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: frozenset[str]) -> None:
        self.app, self.metrics, self.routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()
        route = scope["path"] if scope["path"] in self.routes else "other"

        async def record_response(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.metrics.requests.labels(route, message["status"]).inc()
                self.metrics.latency.labels(route).observe(time.perf_counter() - start_time)
            await send(message)

        try:
            await self.app(scope, receive, record_response)
        except Exception as error:
            logger.error("A request failed: %s", describe_failure(error))
            response = create_error_response(500, [((), "Internal error. See the server's log.")])
            await response(scope, receive, record_response)


class AdmissionMiddleware:
    """Rejects a request by its headers before its body is read, and limits the body's size."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        rejection = None if scope["path"] in _PUBLIC_PATHS else self._check_access(headers)
        if rejection is None and scope["method"] == "POST":
            rejection = _check_content_type(headers)
        byte_count = 0

        async def receive_within_limit() -> Message:
            nonlocal byte_count
            message = await receive()
            byte_count += len(message.get("body", b""))
            if byte_count > MAX_BODY_BYTES:
                raise HTTPException(413, f"Larger than the limit of {MAX_BODY_BYTES:,} bytes.")
            return message

        await (rejection or self.app)(scope, receive_within_limit, send)

    def _check_access(self, headers: Headers) -> Response | None:
        if self.token is None:
            # A public name means a proxy that exposes the server, or a web page's DNS rebinding.
            if _is_loopback_host(headers.get("host", "localhost")):
                return None
            message = "Without a token, only localhost and loopback addresses are served."
            return create_error_response(403, [(("header", "host"), message)])
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_equal = hmac.compare_digest(token.strip().encode(), self.token.encode())
        if is_equal and scheme.lower() == "bearer":
            return None
        errors = [(("header", "authorization"), "Expected 'Bearer' and the server's token.")]
        return create_error_response(401, errors, {"WWW-Authenticate": "Bearer"})


def _check_content_type(headers: Headers) -> Response | None:
    if headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json":
        return None
    return create_error_response(415, [(("header", "content-type"), "Expected application/json.")])


def _is_loopback_host(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
