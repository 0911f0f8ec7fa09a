"""Serves the description of the HTTP API, which is kept in openapi.json."""

from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route


def openapi_route() -> Route:
    async def describe(_: Request) -> Response:
        return Response((files("bridge.admin") / "openapi.json").read_bytes(), media_type="application/json")

    return Route("/openapi.json", describe)
