"""Error responses, which all have one layout, and descriptions of failures for the log."""

import json
import traceback
from collections.abc import Iterable, Mapping, Sequence

from starlette.responses import Response


def create_error_response(
    status: int,
    errors: Iterable[tuple[Sequence[str | int], str]],
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Return an `ErrorResponse` of (location, message) pairs."""
    # ASCII escapes, because a message may quote an unpaired surrogate of the request.
    body = json.dumps({"detail": [{"loc": location, "msg": text} for location, text in errors]})
    return Response(body, status, headers, media_type="application/json")


def describe_failure(error: BaseException) -> str:
    """Return an exception's type and stack. Its message may contain ids, and is omitted."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}".rstrip()
