"""What every process does in the background: follows the news, promotes delayed jobs, and beats."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Self

from bridge.alarm import Alarm
from bridge.errors import RedisUnavailableError
from bridge.store.news import News
from bridge.store.script import Script
from bridge.store.store import Store

_PROMOTE = Script("promote")
_WORKERS = Script("workers")
_BEAT = 5.0
_WORKER_LIFE_MS = 15_000
_PAUSE = 0.25


class Upkeep:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.news = News(store)
        self._alive: list[tuple[str, str]] = []
        self._gone: set[str] = set()
        self._beat_now = Alarm()
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        self._tasks = [
            asyncio.create_task(job) for job in (self.news.follow(), self._promote(), self._beat())
        ]
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        if self._gone:
            # If Redis is away, another bridge takes our workers out later.
            with contextlib.suppress(RedisUnavailableError):
                await self._send_heartbeat()

    @contextlib.contextmanager
    def registered(self, worker: str) -> Iterator[None]:
        """Shows `worker` in resque-web meanwhile."""
        entry = (worker, time.strftime("%Y-%m-%d %H:%M:%S +0000", time.gmtime(self.store.server.now())))
        self._alive.append(entry)
        self._beat_now.ring()
        try:
            yield
        finally:
            self._alive.remove(entry)
            self._gone.add(worker)
            self._beat_now.ring()

    async def _promote(self) -> None:
        alarm = Alarm()
        with self.news.listening("schedule", None, alarm.ring):
            while True:
                try:
                    wait, broken = await self.store.run(_PROMOTE, {"jobs": 1000, "bytes": 2 << 20})
                except RedisUnavailableError:
                    await asyncio.sleep(_PAUSE)
                    continue
                self.store.report_broken(broken)
                await alarm.sleep(min(wait / 1000, _BEAT) if wait >= 0 else _BEAT)

    async def _beat(self) -> None:
        while True:
            try:
                await self._send_heartbeat()
            except RedisUnavailableError:
                await asyncio.sleep(4 * _PAUSE)
            else:
                await self._beat_now.sleep(_BEAT)

    async def _send_heartbeat(self) -> None:
        server, alive, gone = self.store.server, dict(self._alive), set(self._gone)
        params = {
            "alive": alive,
            "gone": gone - alive.keys(),
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(server.now())),
            "life": _WORKER_LIFE_MS,
        }
        asked_at = time.time()
        server.set_clock(await self.store.run(_WORKERS, params) / 1000, asked_at)
        self._gone -= gone
