import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Self, TypedDict, Unpack

from .client import AsyncClient
from .job import Duration
from .transport import Tls


class _Options(TypedDict, total=False):
    token: str | None
    timeout: Duration
    retry_for: Duration
    tls: Tls | None


class _Background:
    """An AsyncClient, and the thread whose event loop runs it."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="bridge-client", daemon=True)
        self._thread.start()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self.client.close(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


def _blocking[**P, T](
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    @functools.wraps(method)
    def call(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._lock:
            background = self._background()
            coroutine = method(background.client, *args, **kwargs)
            future = asyncio.run_coroutine_threadsafe(coroutine, background.loop)
        try:
            return future.result()
        finally:
            # After Ctrl-C, the call must not go on retrying.
            future.cancel()

    return call


class Client:
    """AsyncClient for code that blocks. Share it between threads: concurrent calls travel together."""

    def __init__(self, url: str, **options: Unpack[_Options]) -> None:
        self._make = functools.partial(AsyncClient, url, **options)
        self._make()  # Bad options are refused here, not at the first call.
        # By process id, since a fork keeps no other thread, and a lock that one held stays locked.
        self._locks: dict[int, threading.Lock] = {}
        self._backgrounds: dict[int, _Background] = {}
        self._closed = False

    enqueue = _blocking(AsyncClient.enqueue)
    enqueue_all = _blocking(AsyncClient.enqueue_all)
    get_job = _blocking(AsyncClient.get_job)
    cancel = _blocking(AsyncClient.cancel)
    heartbeat = _blocking(AsyncClient.heartbeat)
    complete = _blocking(AsyncClient.complete)
    fail = _blocking(AsyncClient.fail)

    def close(self) -> None:
        """Waits for the calls under way, then disconnects."""
        with self._lock:
            self._closed = True
            background = self._backgrounds.pop(os.getpid(), None)
        if background:
            background.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _background(self) -> _Background:
        if self._closed:
            raise RuntimeError("the client is closed")
        if (pid := os.getpid()) not in self._backgrounds:
            self._backgrounds[pid] = _Background(self._make())
        return self._backgrounds[pid]
