"""Writes new jobs. Requests that arrive while a write is in flight go together in the next one."""

import asyncio
import secrets
import time
from collections import deque
from typing import Any

import msgspec

from bridge.errors import RedisUnavailableError
from bridge.store.link import TIMEOUT, Link, RefusedError
from bridge.store.script import Script
from bridge.store.store import MAX_WAITING, PATIENCE, TOO_MANY, Store

_ENQUEUE = Script("enqueue")
# One write stays far below 50 ms in Redis. A single request may pass these.
_WRITE_JOBS = 1000
_WRITE_BYTES = 2 << 20
_WAITING_JOBS = 100_000
_WAITING_BYTES = 64 << 20
_PAUSE = 0.1
_decode_verdicts = msgspec.json.Decoder(list[Any]).decode

FULL, WRONG_TYPE, CONFLICT = "full", "wrong-type", "conflict"


class Run(msgspec.Struct, omit_defaults=True, gc=False):
    """Entries in a row for one queue. One that has options has a single entry. Times are in milliseconds."""

    queue: str
    count: int = 1
    id: str | None = None
    owner: str | None = None
    delay: int | None = None
    at: int | None = None
    #: Delay it in resque-scheduler's format.
    scheduler: bool = False
    key: str | None = None
    #: Tells a repeat of the request from another request under the same key.
    digest: str | None = None
    window: int | None = None
    track: bool = False


class _Group(msgspec.Struct, gc=False):
    atomic: bool
    runs: list[Run]


class _Params(msgspec.Struct, omit_defaults=True, gc=False):
    writer: str
    number: int
    groups: list[_Group]
    limit: int | None = None


#: By an entry's position in its request: FULL, WRONG_TYPE, CONFLICT, or the id of the job that it repeats.
type Verdicts = dict[int, str]


class _Request(msgspec.Struct, gc=False):
    runs: list[Run]
    entries: list[bytes]
    size: int
    atomic: bool
    deadline: float
    future: asyncio.Future[Verdicts]


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = secrets.token_hex(12)
        self._number = 0
        self._waiting: deque[_Request] = deque()
        self._waiting_jobs = 0
        self._waiting_bytes = 0
        self._task: asyncio.Task[None] | None = None

    def write(self, runs: list[Run], entries: list[bytes], atomic: bool) -> asyncio.Future[Verdicts]:
        """Takes over `runs`. The future may fail with RedisUnavailableError. Cancelling it is safe."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Verdicts] = loop.create_future()
        if not entries:
            future.set_result({})
        elif (
            self._waiting_bytes > _WAITING_BYTES
            or self._waiting_jobs > _WAITING_JOBS
            or len(self._waiting) >= MAX_WAITING
        ):
            future.set_exception(RedisUnavailableError(TOO_MANY))
        else:
            size = sum(map(len, entries))
            self._waiting.append(_Request(runs, entries, size, atomic, time.monotonic() + PATIENCE, future))
            self._waiting_jobs += len(entries)
            self._waiting_bytes += size
            if self._task is None:
                self._task = loop.create_task(self._write_all())
        return future

    async def drain(self) -> None:
        if self._task:
            await self._task

    async def _write_all(self) -> None:
        link = self._store.link()
        try:
            while self._waiting:
                requests = self._take()
                try:
                    verdicts = await self._write(link, requests)
                except Exception as error:
                    for request in requests:
                        if not request.future.done():
                            request.future.set_exception(error)
                else:
                    _answer(requests, verdicts)
        finally:
            self._task = None
            self._store.put_back(link)

    def _take(self) -> list[_Request]:
        waiting = self._waiting
        requests: list[_Request] = []
        jobs = size = 0
        # A write gives up when its oldest request must, so much newer ones wait for the next.
        latest = waiting[0].deadline + 0.5
        while waiting:
            request = waiting[0]
            count = len(request.entries)
            if requests and (
                jobs + count > _WRITE_JOBS or size + request.size > _WRITE_BYTES or request.deadline > latest
            ):
                break
            requests.append(waiting.popleft())
            jobs += count
            size += request.size
        self._waiting_jobs -= jobs
        self._waiting_bytes -= size
        return requests

    async def _write(self, link: Link, requests: list[_Request]) -> Verdicts:
        self._number += 1
        params = _Params(self._name, self._number, _group(requests), self._store.config.max_queue_length)
        entries = [entry for request in requests for entry in request.entries]
        error = RedisUnavailableError("Redis is unavailable: no answer in time")
        while (left := requests[0].deadline - time.monotonic()) > _PAUSE:
            try:
                reply = await link.run(_ENQUEUE, params, *entries, confirm=True, timeout=min(left, TIMEOUT))
            except RefusedError:
                raise
            except RedisUnavailableError as fault:
                error = fault
            else:
                flat = _decode_verdicts(reply)
                verdicts = dict(zip(flat[::2], flat[1::2], strict=True))
                self._count(params.groups, verdicts)
                return verdicts
            # Ride out a short fault. In a long one, an early 503 serves callers better.
            since = self._store.server.failing_since
            if since and time.monotonic() - since > PATIENCE:
                break
            # The script knows this write's number, so sending it again cannot double a job.
            await asyncio.sleep(_PAUSE)
        raise error

    def _count(self, groups: list[_Group], verdicts: Verdicts) -> None:
        tally, first = self._store.tally, 0
        for group in groups:
            counts, void = [], False
            for run in group.runs:
                unwritten = (
                    [verdicts[n] for n in range(first, first + run.count) if n in verdicts]
                    if verdicts
                    else ()
                )
                void |= group.atomic and any(verdict in (FULL, WRONG_TYPE, CONFLICT) for verdict in unwritten)
                counts.append((run.queue, run.count - len(unwritten)))
                first += run.count
            for queue, count in () if void else counts:
                tally.accepted[tally.queue_label(queue)] += count


def _group(requests: list[_Request]) -> list[_Group]:
    """Joins what need not stay apart, since Redis's time goes by runs more than by entries."""
    groups: list[_Group] = []
    for request in requests:
        if request.atomic or not groups or groups[-1].atomic:
            groups.append(_Group(request.atomic, request.runs))
            continue
        runs = groups[-1].runs
        last, first = runs[-1], request.runs[0]
        if last.id is None and first.id is None and last.queue == first.queue:
            last.count += first.count
            runs += request.runs[1:]
        else:
            runs += request.runs
    return groups


def _answer(requests: list[_Request], verdicts: Verdicts) -> None:
    first = 0
    for request in requests:
        mine: Verdicts = {}
        if verdicts:
            count = len(request.entries)
            mine = {n: verdicts[first + n] for n in range(count) if first + n in verdicts}
            first += count
        if not request.future.done():
            request.future.set_result(mine)
