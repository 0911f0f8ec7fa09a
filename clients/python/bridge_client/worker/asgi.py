import json
import math
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any, NamedTuple

from ..outcome import Outcome
from .delivery import Delivery
from .worker import Worker

type Message = MutableMapping[str, Any]
type Receive = Callable[[], Awaitable[Message]]
type Send = Callable[[Message], Awaitable[None]]

# `bridge-result` decides; these are for access logs. None is one that would open the route's breaker.
STATUSES = {"success": 200, "pending": 202, "expired": 410, "abort": 422, "failed": 500}


class _Response(NamedTuple):
    status: int
    body: bytes
    headers: dict[str, str]


class AsgiApp:
    """The worker as a webhook endpoint, to serve alone or to mount in another application."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        if not (response := await self._respond(scope, receive)):
            return
        headers = {"content-type": "application/json", "content-length": str(len(response.body))}
        encoded = [(name.encode(), value.encode()) for name, value in (headers | response.headers).items()]
        await send({"type": "http.response.start", "status": response.status, "headers": encoded})
        await send({"type": "http.response.body", "body": response.body})

    async def _respond(self, scope: Message, receive: Receive) -> _Response | None:
        if scope["method"] != "POST":
            return _refuse(405, "jobs are delivered with POST", allow="POST")
        body, limit = bytearray(), self._worker.max_bytes
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            if len(body) > limit:
                return _refuse(413, f"the job is larger than this worker's max_bytes ({limit})")
            if not message.get("more_body"):
                break

        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        if fault := self._worker.distrust(headers, content := bytes(body)):
            return _refuse(401, fault)
        try:
            job = _delivery(headers, content)
        except ValueError as error:
            return _refuse(400, f"the request is not a delivery: {error}")
        return _answer(await self._worker.perform(job, headers))


def _delivery(headers: Mapping[str, str], body: bytes) -> Delivery:
    id, queue = headers.get("webhook-id", ""), headers.get("bridge-queue", "")
    attempt = int(headers.get("bridge-attempt", 1))
    if headers.get("content-type") == "application/octet-stream":
        return Delivery(id, queue, attempt, raw=body)
    match json.loads(body):
        case {"class": str(class_name), "args": list(args)}:
            return Delivery(id, queue, attempt, class_name, args)
        case {"class": str(class_name), **rest} if "args" not in rest:
            return Delivery(id, queue, attempt, class_name)
    raise ValueError('the body must have "class" and "args"')


def _answer(outcome: Outcome) -> _Response:
    headers: dict[str, str] = {"bridge-result": outcome.result}
    if outcome.retry_after:
        headers["retry-after"] = str(math.ceil(outcome.retry_after))
    body = json.dumps(outcome.failure).encode() if outcome.failure else outcome.output_json
    return _Response(STATUSES[outcome.result], body, headers)


def _refuse(status: int, error: str, **headers: str) -> _Response:
    return _Response(status, json.dumps({"error": error}).encode(), headers)
