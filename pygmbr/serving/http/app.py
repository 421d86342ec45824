"""The routes of the server."""

import asyncio
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from pygmbr.serving.http import schemas
from pygmbr.serving.http.batching import Batcher
from pygmbr.serving.http.errors import create_error_response
from pygmbr.serving.http.metrics import Metrics
from pygmbr.serving.http.middleware import AdmissionMiddleware, MetricsMiddleware
from pygmbr.serving.http.reloading import ModelReloader
from pygmbr.serving.http.scoring import Body, find_similar_batch, recommend_batch
from pygmbr.serving.queries import QueryError
from pygmbr.serving.recommender import Recommender

_MAX_REPORTED_ERROR_COUNT = 20
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.ErrorResponse, "description": HTTPStatus(status).phrase}
    for status in (400, 401, 403, 413, 415, 422, 503)
}


def create_app(
    reloader: ModelReloader, metrics: Metrics, executor: Executor, token: str | None
) -> FastAPI:
    """Return the ASGI application. It scores in `executor`, and requires `token` if one is set."""
    app = FastAPI(
        title="pygmbr",
        version="1",
        description=f"A request's body is JSON of at most {schemas.MAX_BODY_BYTES:,} bytes.",
        redoc_url=None,
        # OpenTelemetry's records would contain URLs and exception messages, and with them ids.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={
            RequestValidationError: _handle_validation_error,
            QueryError: _handle_query_error,
            HTTPException: _handle_http_error,
            asyncio.QueueFull: _handle_overload,
        },
    )

    def create_batcher[Query](
        score_batch: Callable[[Recommender, Sequence[Query]], list[Body | QueryError]],
    ) -> Batcher[Query, Response]:
        def create_responses(queries: Sequence[Query]) -> list[Response | Exception]:
            recommender = reloader.recommender  # Read once: a reload may replace it meanwhile.
            headers = {"X-Model-Version": str(recommender.version)}
            metrics.batch_size.observe(len(queries))
            responses: list[Response | Exception] = []
            for body in score_batch(recommender, queries):
                if isinstance(body, QueryError):
                    responses.append(body)
                    continue
                if "source" in body:
                    metrics.lists.labels(body["source"]).inc()
                responses.append(Response(to_json(body), 200, headers, "application/json"))
            return responses

        return Batcher(create_responses, executor)

    recommendations = create_batcher(recommend_batch)
    similar_items = create_batcher(find_similar_batch)
    protected: dict[str, Any] = {"responses": _ERROR_RESPONSES}
    if token is not None:
        protected["openapi_extra"] = {"security": [{"token": []}]}

    @app.post("/v1/recommendations", response_model=schemas.RecommendationResponse, **protected)
    async def recommend_items(request: schemas.RecommendationRequest) -> Response:
        """Return one list for a user's stored history, for new events, or for both."""
        return await recommendations.score_query(request)

    @app.post("/v1/similar-items", response_model=schemas.SimilarItemsResponse, **protected)
    async def find_similar_items(request: schemas.SimilarItemsRequest) -> Response:
        """Return the items that resemble an item or are bought with it; none if it is unknown."""
        return await similar_items.score_query(request)

    @app.get("/healthz")
    async def get_health() -> schemas.HealthResponse:
        """Return readiness and the model's version."""
        return schemas.HealthResponse(status="ok", version=str(reloader.recommender.version))

    @app.get("/metrics", response_class=Response, **protected)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    # The middleware enforces the token: a dependency would run only after the body is parsed.
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    app.add_middleware(AdmissionMiddleware, token=token)
    app.add_middleware(MetricsMiddleware, metrics=metrics, routes=frozenset(schema["paths"]))
    return app


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    details = error.errors()[:_MAX_REPORTED_ERROR_COUNT]
    return create_error_response(422, ((detail["loc"], detail["msg"]) for detail in details))


async def _handle_query_error(_: Request, error: QueryError) -> Response:
    keys = [int(key) if key.isdigit() else key for key in re.findall(r"\w+", error.parameter)]
    return create_error_response(422, [(["body", *keys], str(error))])


async def _handle_http_error(_: Request, error: HTTPException) -> Response:
    location = ["body" if error.status_code in (400, 413) else "path"]
    return create_error_response(error.status_code, [(location, error.detail)], error.headers)


async def _handle_overload(_: Request, error: asyncio.QueueFull) -> Response:
    return create_error_response(503, [((), "Too many requests are queued.")], {"Retry-After": "1"})
