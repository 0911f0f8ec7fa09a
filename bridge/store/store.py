"""A namespace on a Redis server: what the rest of the store stands on."""

import asyncio
import logging
from typing import Any, Self

from bridge.config.model import Config
from bridge.config.redis_url import parse_redis_url
from bridge.errors import RedisUnavailableError
from bridge.store.link import Link
from bridge.store.script import Script
from bridge.store.server import Server
from bridge.tally import Tally

#: The longest that a caller's request waits for Redis.
PATIENCE = 4.5
_SHARED_LINKS = 16
#: The most requests that wait for a write, or for a shared connection.
MAX_WAITING = 10_000
TOO_MANY = "too many requests are waiting for Redis"
_READY = Script("ready")


class Store:
    """Making one opens nothing."""

    def __init__(self, config: Config, log: logging.Logger | None = None) -> None:
        self.config = config
        self.log = log or logging.getLogger("bridge")
        self.routed_queues = frozenset(config.route_of_queue)
        self.tally = Tally()
        self.tally.configured_queues = config.named_queues
        url = parse_redis_url(config.redis.reveal("redis"), config.redis_tls is not None)
        self.server = Server(url, config.redis_tls, config.replicas, self.log, self.tally)
        self._idle: list[Link] = []
        self._shared = asyncio.Semaphore(_SHARED_LINKS)
        self._waiting = 0

    def key(self, name: str) -> str:
        return f"{self.config.namespace}:{name}"

    def link(self) -> Link:
        """A connection for the caller alone. `put_back` ends that."""
        return self._idle.pop() if self._idle else Link(self.server, self.config.namespace)

    def put_back(self, link: Link) -> None:
        self._idle.append(link)

    async def run(self, script: Script, params: object, *entries: bytes, confirm: bool = False) -> Any:
        """Runs a script on a shared connection."""
        if self._waiting >= MAX_WAITING:
            raise RedisUnavailableError(TOO_MANY)
        self._waiting += 1
        try:
            async with asyncio.timeout(PATIENCE), self._shared:
                link = self.link()
                try:
                    return await link.run(script, params, *entries, confirm=confirm)
                finally:
                    self.put_back(link)
        except TimeoutError:
            raise RedisUnavailableError(TOO_MANY) from None
        finally:
            self._waiting -= 1

    def report_broken(self, broken: list[list[bytes]]) -> None:
        """Logs the (queue, error) pairs of a script that went on without those queues."""
        for queue, error in broken:
            cause = "a key has the wrong type" if b"WRONGTYPE" in error else error.decode(errors="replace")
            self.server.complain(f"jobs of queue {queue.decode()} wait: {cause}")

    async def ping(self) -> None:
        """Raises RedisUnavailableError unless a primary answers."""
        await self.run(_READY, {})

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._idle:
            await self._idle.pop().close()
