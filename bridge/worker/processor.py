"""The class that routes run on, and that Python programs can use with their own callbacks."""

import asyncio
import contextlib
import contextvars
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from bridge import names
from bridge.config.load import build_config
from bridge.duration import named_duration
from bridge.errors import RedisUnavailableError, suggest
from bridge.job import Job
from bridge.policy import MoveTo, Policy
from bridge.store.lease import Lane
from bridge.store.store import Store
from bridge.store.upkeep import Upkeep
from bridge.worker.attempts import Attempts, Deliver
from bridge.worker.consumer import Consumer
from bridge.worker.hooks import HookCaller, Hooks
from bridge.worker.report import Report

type Callback = Callable[[Job], object]

_SETTINGS = ("namespace", "failure_backend", "raw_queues", "replicas", "redis_tls")


class Processor(Hooks):
    """Takes jobs under a lease, calls a callback, and stores the outcome that the policy decides.

    `settings` are top-level keys of bridge.toml: `namespace`, `failure_backend`, `raw_queues`,
    `replicas` and `redis_tls`. Making one has no side effects; `async with` connects it.
    """

    def __init__(
        self,
        redis_url: str | Upkeep = "redis://127.0.0.1:6379/0",
        *,
        policy: Policy | None = None,
        logger: logging.Logger | None = None,
        reraise: bool = True,
        lease: float | str = 15.0,
        shutdown_grace: float | str = 0.0,
        **settings: Any,
    ) -> None:
        self.policy = policy or Policy()
        self.logger = logger or logging.getLogger("bridge")
        self.reraise = reraise
        self._lease = named_duration("lease", lease)
        self._grace = named_duration("shutdown_grace", shutdown_grace)
        if not self._lease:
            raise ValueError("lease must be above zero")
        for name in settings:
            if name not in _SETTINGS:
                valid = ("policy", "logger", "reraise", "lease", "shutdown_grace", *_SETTINGS)
                raise TypeError(f"Processor takes no `{name}`; {suggest(name, valid)}")
        self._exits = contextlib.AsyncExitStack()
        # The service passes what all its routes share in place of a URL.
        self._shared = self._open = isinstance(redis_url, Upkeep)
        if isinstance(redis_url, Upkeep):
            self._upkeep = redis_url
        else:
            self._upkeep = Upkeep(Store(build_config({"redis": redis_url, **settings}, Path()), self.logger))

    @property
    def policy(self) -> Policy:
        """A new one applies from the next outcome on."""
        return self._policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        if not isinstance(policy, Policy):
            raise TypeError("policy must be a Policy, such as Policy(max_attempts=3)")
        self._policy = policy

    async def __aenter__(self) -> Self:
        if not self._shared:
            await self._exits.enter_async_context(self._upkeep.store)
            await self._exits.enter_async_context(self._upkeep)
        self._open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        await self._exits.aclose()

    async def process_next_job(
        self, queues: str | Sequence[str], callback: Callback, timeout: float | str = 5.0
    ) -> Job | None:
        """Handles one job and returns it, or None if none came within `timeout` seconds."""
        lane = self._lane(queues, 1)
        with _awaitable(callback, 1) as deliver:
            consumer, attempts = self._consumer(lane, deliver)
            await consumer.run(named_duration("timeout", timeout), self._grace)
        if consumer.last is None:
            if consumer.error:
                raise consumer.error
            if attempts.started:
                raise RedisUnavailableError("Redis refused the outcome; the job comes back after its lease")
            await attempts.hooks.call("on_no_job_available", lane.queues)
            return None
        if self.reraise and consumer.last.answer.cause is not None:
            raise consumer.last.answer.cause
        return consumer.last.lease.job

    async def run(self, queues: str | Sequence[str], callback: Callback, concurrency: int = 16) -> None:
        """Handles jobs until cancelled. Those that outlast `shutdown_grace` go back, their attempt unused."""
        lane = self._lane(queues, concurrency)
        with _awaitable(callback, concurrency) as deliver, self.consuming(lane, deliver) as consumer:
            await consumer.run(grace=self._grace)

    @contextlib.contextmanager
    def consuming(self, lane: Lane, deliver: Deliver) -> Iterator[Consumer]:
        """A consumer that shows as a worker in resque-web meanwhile. The service runs one per route."""
        consumer, _ = self._consumer(lane, deliver)
        with self._upkeep.registered(consumer.worker):
            yield consumer

    def _consumer(self, lane: Lane, deliver: Deliver) -> tuple[Consumer, Attempts]:
        if not self._open:
            raise RuntimeError("use the processor inside `async with`")
        store = self._upkeep.store
        report = Report(lane.route, self.logger, store.tally.routes[lane.route or ""])
        attempts = Attempts(lane, deliver, lambda: self.policy, HookCaller(self, self.logger), report)
        return Consumer(store, self._upkeep.news, lane, attempts), attempts

    def _lane(self, queues: str | Sequence[str], concurrency: int) -> Lane:
        queues = [queues] if isinstance(queues, str) else list(dict.fromkeys(queues))
        if not queues or not all(map(names.QUEUE.fullmatch, queues)):
            raise ValueError(f"name at least one queue, with {names.QUEUE_RULE}")
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ValueError("concurrency must be a whole number, 1 or more")
        for option, to in (("finished", self.policy.finished), ("expired", self.policy.expired)):
            if isinstance(to, MoveTo) and to.queue in queues:
                raise ValueError(f"`{option}` moves jobs to {to.queue}, so they would run for ever")
        return Lane(queues, concurrency, self._lease)


@contextlib.contextmanager
def _awaitable(callback: Callback, threads: int) -> Iterator[Deliver]:
    """A sync callback runs in a thread, so that leases are renewed meanwhile."""
    if not callable(callback):
        raise TypeError("the callback must be a function that takes a job")
    if inspect.iscoroutinefunction(callback):
        yield callback
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="bridge-callback")

    async def deliver(job: Job) -> object:
        loop = asyncio.get_running_loop()
        returned = await loop.run_in_executor(pool, contextvars.copy_context().run, callback, job)
        return await returned if inspect.isawaitable(returned) else returned

    try:
        yield deliver
    finally:
        pool.shutdown(wait=False)
