"""Liveness and readiness."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bridge.errors import REDIS_IS_AWAY, Problem, RedisUnavailableError
from bridge.gateway.web import json_response
from bridge.store.store import Store


class Health:
    def __init__(self, store: Store) -> None:
        self.draining = False
        self._store = store

    async def check_ready(self) -> None:
        if self.draining:
            raise Problem(503, "this process is shutting down")
        try:
            await self._store.ping()
        except RedisUnavailableError:
            raise Problem(503, REDIS_IS_AWAY) from None

    def routes(self) -> list[Route]:
        return [Route("/healthz", self._alive), Route("/readyz", self._ready)]

    async def _alive(self, _: Request) -> Response:
        return json_response({"status": "ok"})

    async def _ready(self, _: Request) -> Response:
        await self.check_ready()
        return json_response({"status": "ok"})
