"""What all HTTP endpoints share: bodies, JSON replies and problems."""

from collections.abc import Mapping, Sequence

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from bridge.errors import Problem, RedisUnavailableError

UNEXPECTED = Problem(500, "an unexpected error; the service's log has the cause")


def web_app(routes: Sequence[BaseRoute]) -> Starlette:
    handlers = dict.fromkeys(
        (Problem, RedisUnavailableError, HTTPException, ClientDisconnect, Exception), _refuse
    )
    app = Starlette(routes=routes, exception_handlers=handlers)
    # A redirect would be built from the caller's Host header.
    app.router.redirect_slashes = False
    return app


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def problem_response(problem: Problem, extra: Mapping[str, str] | None = None) -> Response:
    headers = dict(extra or {})
    if problem.retry_after:
        headers["retry-after"] = str(problem.retry_after)
    if problem.status == 401:
        headers["www-authenticate"] = "Bearer"
    return Response(
        msgspec.json.encode(problem.as_dict()), problem.status, headers, "application/problem+json"
    )


def raw_headers(request: Request) -> dict[bytes, bytes]:
    return dict(request.scope["headers"])


def check_length(length: int, limit: int) -> None:
    if length > limit:
        raise Problem(413, f"the body may have at most {limit:,} bytes")


async def read_body(request: Request, limit: int) -> bytes:
    check_length(int(request.headers.get("content-length", 0)), limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check_length(len(body), limit)
    return bytes(body)


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case Problem():
            return problem_response(error)
        case RedisUnavailableError():
            return problem_response(Problem(503, str(error)))
        case HTTPException():
            detail = f"{error.detail}; /openapi.json lists what this service answers"
            return problem_response(Problem(error.status_code, detail), error.headers)
        case ClientDisconnect():
            return problem_response(Problem(400, "the request ended before its body did"))
    return problem_response(UNEXPECTED)
