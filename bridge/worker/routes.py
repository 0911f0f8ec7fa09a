"""Runs the configured routes, each on a Processor with its target as the callback."""

import asyncio
import contextlib
import inspect
import pkgutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Protocol

from bridge.config.model import Config, Route
from bridge.errors import ConfigError
from bridge.job import Answer, Job
from bridge.store.lease import Lane
from bridge.store.upkeep import Upkeep
from bridge.worker.consumer import Consumer
from bridge.worker.processor import Processor

if TYPE_CHECKING:
    from bridge.tracing import Tracing


class Target(Protocol):
    def deliver(self, job: Job) -> Awaitable[Answer]: ...
    async def close(self) -> None: ...


class Routes:
    """Making one checks what the routes need, and connects to nothing."""

    def __init__(self, upkeep: Upkeep, tracing: Tracing | None = None) -> None:
        config = upkeep.store.config
        kind = _processor_class(config)
        self._tracing = tracing
        self._routes = [
            (name, route, _target(name, route), kind(upkeep, policy=route.policy, logger=upkeep.store.log))
            for name, route in config.routes.items()
        ]
        self._consumers: list[Consumer] = []

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving waits for the routes to end, so call `stop` first."""
        async with contextlib.AsyncExitStack() as exits, asyncio.TaskGroup() as tasks:
            exits.push_async_callback(self.close)
            for name, route, target, processor in self._routes:
                await exits.enter_async_context(processor)
                lane = Lane(
                    route.queues,
                    route.concurrency,
                    route.lease,
                    name,
                    route.rate,
                    route.pending_timeout,
                    # gRPC calls gain more from going out together.
                    in_halves=not route.target.is_grpc,
                )
                deliver: Callable[[Job], Awaitable[Answer]] = target.deliver
                if self._tracing:
                    deliver = self._tracing.around(deliver)
                consumer = exits.enter_context(processor.consuming(lane, deliver))
                self._consumers.append(consumer)
                tasks.create_task(consumer.run())
            yield

    def stop(self, grace: float) -> None:
        for consumer in self._consumers:
            consumer.stop(grace)

    async def close(self) -> None:
        for _, _, target, _ in self._routes:
            await target.close()


def _target(name: str, route: Route) -> Target:
    # Each library is large, so only those in use are loaded.
    if route.target.is_grpc:
        from bridge.worker.targets.grpc import GrpcTarget

        return GrpcTarget(name, route)
    from bridge.worker.targets.webhook import WebhookTarget

    return WebhookTarget(name, route)


def _processor_class(config: Config) -> type[Processor]:
    if config.processor is None:
        return Processor
    # An installed command does not look in the working directory, where such a module usually is.
    sys.path.append("")
    try:
        found = pkgutil.resolve_name(config.processor)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f'processor: cannot load it ({cause}); write "module:Class"') from None
    if not (isinstance(found, type) and issubclass(found, Processor)):
        raise ConfigError(f"processor: {config.processor} is not a subclass of bridge.Processor")
    try:
        inspect.signature(found).bind(None, policy=None, logger=None)
    except TypeError:
        raise ConfigError(
            f"processor: the __init__ of {config.processor} must take *args and **kwargs, and pass them on"
        ) from None
    return found
