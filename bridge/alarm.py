"""A sleep that others can cut short."""

import asyncio


class Alarm:
    """For one sleeper. A ring that comes before the sleep is not lost."""

    def __init__(self) -> None:
        self._rung = False
        self._sleeper: asyncio.Future[None] | None = None

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            if self._sleeper and not self._sleeper.done():
                self._sleeper.set_result(None)

    async def sleep(self, seconds: float) -> None:
        if not self._rung and seconds > 0:
            loop = asyncio.get_running_loop()
            self._sleeper = loop.create_future()
            timer = loop.call_later(seconds, self.ring)
            try:
                await self._sleeper
            finally:
                timer.cancel()
        self._rung = False
