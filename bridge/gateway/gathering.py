"""Lets single gRPC calls share a write to Redis when many come at once.

grpcio hands over one call per trip through its polling thread, however many wait. So calls seldom
meet in the writer by themselves, and each would pay for a round trip of its own.
"""

import asyncio

#: A crowd waits a millisecond for each this many callers, so fewer never wait.
_CROWD = 3
_MOST_MILLISECONDS = 4
#: Seconds for which a crowd is remembered. Answering one takes longer than gathering it.
_LATELY = 0.05


class Gathering:
    def __init__(self) -> None:
        #: Calls between arriving and being answered. Their handlers keep the count.
        self.in_flight = 0
        self._waiting: list[asyncio.Future[None]] = []
        self._last_size = 0
        self._last_at = 0.0

    def join(self) -> asyncio.Future[None] | None:
        """What to await before submitting, if there is a crowd."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            lately = loop.time() - self._last_at < _LATELY
            milliseconds = max(self.in_flight, self._last_size if lately else 0) // _CROWD
            if not milliseconds:
                return None
            loop.call_later(min(milliseconds, _MOST_MILLISECONDS) / 1000, self._release)
        self._waiting.append(loop.create_future())
        return self._waiting[-1]

    def _release(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._last_size, self._last_at = len(waiting), asyncio.get_running_loop().time()
        for future in waiting:
            if not future.done():
                future.set_result(None)
