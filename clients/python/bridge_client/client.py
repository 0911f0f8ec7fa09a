import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Self, Unpack, cast

from .batcher import Batcher
from .errors import QueueFullError, UnavailableError
from .job import Duration, Job, JobOptions, JobStatus, KeyedJob, Receipt, seconds
from .outcome import raised, returned
from .transport import Connection, Tls, Transport
from .transport.http import HttpTransport

MAX_WAIT = 60


class AsyncClient:
    """A connection to the bridge, for one event loop. Share it: concurrent calls travel together.

    `url` is `http://`, `https://`, `grpc://` or `grpcs://`, with the host and port. `timeout` is for one
    request. A call is retried for `retry_for` after 429, 503 or a lost connection.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        timeout: Duration = 10,
        retry_for: Duration = 30,
        tls: Tls | None = None,
    ) -> None:
        timeout, retry_for = seconds(timeout), seconds(retry_for)
        if not (0 < timeout < math.inf and 0 <= retry_for < math.inf):
            raise ValueError("timeout and retry_for must be finite and not negative")
        self._connection = Connection(url, token, tls, timeout)
        self._open = _transport_for(url)
        self._retry_for = retry_for
        # A made-up key must outlive every retry of its call.
        self._key_window = max(120, 2 * (retry_for + timeout))
        self._calls = 0
        self._idle = asyncio.Event()
        self._closed = False

    async def enqueue(
        self, class_name: str, args: Sequence[Any] = (), **options: Unpack[JobOptions]
    ) -> Receipt:
        job = KeyedJob(Job(class_name, args, **options), self._key_window)
        send_by = time.monotonic() + self._key_window / 2
        return job.for_caller(await self._retry(lambda: self._batcher.submit(job, send_by)))

    async def enqueue_all(self, jobs: Iterable[Job]) -> list[Receipt]:
        """Enqueues up to 1,000 jobs and 4 MiB in order, all or nothing."""
        keyed = [KeyedJob(job, self._key_window) for job in jobs]
        if not keyed:
            return []
        receipts = await self._retry(lambda: self._transport.enqueue(keyed, partial=False))
        return list(map(KeyedJob.for_caller, keyed, cast("list[Receipt]", receipts), strict=True))

    async def get_job(self, id: str, *, wait: Duration = 0) -> JobStatus:
        """A tracked job's status, as soon as it has ended or `wait` has passed."""
        until = time.monotonic() + seconds(wait)

        def left() -> float:
            return max(0, until - time.monotonic())

        while True:
            status = await self._retry(lambda: self._transport.get_job(id, min(left(), MAX_WAIT)), until)
            if status.ended or not left():
                return status

    async def cancel(self, id: str) -> JobStatus:
        """Cancels a delayed job, or a tracked one that is not running."""
        return await self._retry(lambda: self._transport.cancel(id))

    async def heartbeat(self, token: str) -> None:
        """Keeps a pending delivery alive. `token` is the delivery's."""
        await self._retry(lambda: self._transport.heartbeat(token))

    async def complete(self, token: str, output: object = None) -> None:
        """Ends a pending delivery as if its handler had returned `output`."""
        outcome = returned(output)
        await self._retry(lambda: self._transport.report(token, outcome))

    async def fail(self, token: str, error: BaseException) -> None:
        """Ends a pending delivery as if its handler had raised `error`."""
        await self._retry(lambda: self._transport.report(token, raised(error)))

    async def close(self) -> None:
        """Waits for the calls under way, then disconnects."""
        self._closed = True
        if self._calls:
            await self._idle.wait()
        if "_transport" in vars(self):
            await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _transport(self) -> Transport:
        # On first use, since a gRPC channel belongs to the event loop that runs when it is made.
        return self._open(self._connection)

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self._transport)

    async def _retry[T](self, request: Callable[[], Awaitable[T]], waits_until: float = 0) -> T:
        if self._closed:
            raise RuntimeError("the client is closed")
        deadline, backoff = time.monotonic() + self._retry_for, 0.1
        self._calls += 1
        try:
            while True:
                sent = time.monotonic()
                try:
                    return await request()
                except (UnavailableError, QueueFullError) as error:
                    # Waiting for a job uses up none of `retry_for`.
                    deadline += max(0, min(time.monotonic(), waits_until) - sent)
                    pause = max(error.retry_after, backoff) * random.uniform(1, 1.25)
                    if time.monotonic() + pause > deadline:
                        raise
                await asyncio.sleep(pause)
                backoff = min(2 * backoff, 2)
        finally:
            self._calls -= 1
            if self._closed and not self._calls:
                self._idle.set()


def _transport_for(url: str) -> Callable[[Connection], Transport]:
    if not url.startswith("grpc"):
        return HttpTransport
    try:
        from .transport.grpc import GrpcTransport
    except ModuleNotFoundError as error:
        error.add_note("gRPC needs this package's `grpc` extra: pip install './clients/python[grpc]'")
        raise
    return GrpcTransport
