"""Wakes whoever waits: for an entry on a queue, or for something that a script announced."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Literal

from bridge.errors import RedisUnavailableError
from bridge.store.link import RefusedError
from bridge.store.store import Store

_BLOCK = 30
_PAUSE = 0.25

#: What scripts announce: a route has work or free places, a job has ended, a delayed job is due sooner.
type Kind = Literal["route", "job", "schedule"]


class News:
    """Reads a stream, not a channel: ACL users get no channels by default, and a stream loses nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._listeners: defaultdict[str, list[Callable[[], object]]] = defaultdict(list)

    @contextlib.contextmanager
    def listening(self, kind: Kind, name: str | None, wake: Callable[[], object]) -> Iterator[None]:
        topic = f"{kind}:{name}" if name else kind
        self._listeners[topic].append(wake)
        try:
            yield
        finally:
            self._listeners[topic].remove(wake)
            if not self._listeners[topic]:
                del self._listeners[topic]

    async def follow(self) -> None:
        link = self._store.link()
        stream = self._store.key("bridge:v1:news")
        try:
            while True:
                try:
                    # What came before this moment is covered by waking everyone once.
                    seconds, _ = await link.call("TIME")
                    position = b"%d-0" % (int(seconds) * 1000 - 1)
                    for topic in list(self._listeners):
                        self._wake(topic)
                    while True:
                        command = ("XREAD", "BLOCK", _BLOCK * 1000, "STREAMS", stream, position)
                        for _, items in await link.block(*command, seconds=_BLOCK) or ():
                            for position, (_, topic) in items:  # noqa: B007
                                self._wake(topic.decode())
                except RedisUnavailableError:
                    await asyncio.sleep(_PAUSE)
        finally:
            await link.close()

    def _wake(self, topic: str) -> None:
        for wake in self._listeners.get(topic, ()):
            wake()


async def watch_queue(store: Store, queue: str, wanted: asyncio.Event, wake: Callable[[], object]) -> None:
    """Each time `wanted` is set, waits until the queue has an entry, whoever pushed it, and calls `wake`."""
    link = store.link()
    key = store.key(f"queue:{queue}")
    try:
        while await wanted.wait():
            try:
                # Moving the head to the head takes nothing.
                if await link.block("BLMOVE", key, key, "LEFT", "LEFT", _BLOCK, seconds=_BLOCK) is None:
                    continue
            except RedisUnavailableError as error:
                # Redis refuses BLMOVE when out of memory, which is when draining matters most.
                await asyncio.sleep(_PAUSE if isinstance(error, RefusedError) else 2 * _PAUSE)
            wanted.clear()
            wake()
    finally:
        await link.close()
