"""The admin API: who may call it, and its calls on queues and routes."""

from collections.abc import Awaitable, Callable

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bridge import names
from bridge.admin.failed import FailedApi
from bridge.errors import Problem, excerpt, suggest
from bridge.gateway.auth import Auth, refuse_other_sites
from bridge.gateway.request import json_reader
from bridge.gateway.web import json_response, raw_headers, read_body
from bridge.store import controls
from bridge.store.overview import read_status
from bridge.store.store import Store

type Endpoint = Callable[[Request], Awaitable[Response]]


class RetryNow(msgspec.Struct, forbid_unknown_fields=True):
    #: One job's id; without it, all of the route's waiting retries.
    id: str | None = None


_read_retry_now = json_reader(RetryNow, '{"id": "…"} or {}')


class AdminApi:
    def __init__(self, store: Store, auth: Auth) -> None:
        self._store = store
        self._auth = auth

    def routes(self) -> list[Route]:
        failed = FailedApi(self._store)
        endpoints: list[tuple[str, str, Endpoint]] = [
            ("GET", "/status", self._status),
            ("POST", "/routes/{route}/pause", self._pause),
            ("POST", "/routes/{route}/resume", self._resume),
            ("POST", "/routes/{route}/retry-now", self._retry_now),
            ("POST", "/queues/{queue}/release", self._release),
            ("GET", "/failed", failed.page),
            ("POST", "/failed/retry", failed.retry_many),
            ("POST", "/failed/delete", failed.delete_many),
            ("GET", "/failed/{id}", failed.show),
            ("DELETE", "/failed/{id}", failed.delete_one),
            ("POST", "/failed/{id}/retry", failed.retry_one),
        ]
        return [
            Route(f"/v1/admin{path}", self._guard(call), methods=[verb]) for verb, path, call in endpoints
        ]

    def _guard(self, endpoint: Endpoint) -> Endpoint:
        async def guarded(request: Request) -> Response:
            headers = raw_headers(request)
            refuse_other_sites(headers)
            caller = self._auth.http_caller(headers)
            if not caller.admin:
                raise Problem(403 if caller.name else 401, "this needs a token with `admin = true`")
            response = await endpoint(request)
            response.headers["cache-control"] = "no-store"
            return response

        return guarded

    async def _status(self, _: Request) -> Response:
        return json_response(await read_status(self._store))

    async def _pause(self, request: Request) -> Response:
        return await self._set_paused(self._route(request), True)

    async def _resume(self, request: Request) -> Response:
        return await self._set_paused(self._route(request), False)

    async def _set_paused(self, route: str, paused: bool) -> Response:
        await controls.set_paused(self._store, route, paused)
        return json_response({"route": route, "paused": paused})

    async def _retry_now(self, request: Request) -> Response:
        route = self._route(request)
        job_id = _read_retry_now(await read_body(request, 4096) or b"{}").id
        if job_id is not None and not names.JOB_ID.fullmatch(job_id):
            raise Problem.at("/id", "that is not a job's id")
        count = await controls.retry_now(self._store, route, self._store.config.routes[route].queues, job_id)
        if job_id and not count:
            raise Problem(404, f"no job with this id is waiting for a retry on the route {route}")
        return json_response({"route": route, "retried": count})

    async def _release(self, request: Request) -> Response:
        queue = request.path_params["queue"]
        if not names.QUEUE.fullmatch(queue):
            raise Problem(404, f"`{excerpt(queue)}` is not a queue's name")
        if route := self._store.config.route_of_queue.get(queue):
            raise Problem(
                409, f"the route {route} still takes this queue; to hurry its retries, use retry-now"
            )
        released, running = await controls.release(self._store, queue)
        return json_response({"queue": queue, "released": released, "running": running})

    def _route(self, request: Request) -> str:
        name: str = request.path_params["route"]
        if name not in (routes := self._store.config.routes):
            hint = suggest(name, routes) if routes else "the configuration has none"
            raise Problem(404, f"no route is named `{excerpt(name)}`; {hint}")
        return name
