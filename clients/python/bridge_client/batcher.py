import asyncio
import time
from collections import deque
from typing import NamedTuple

from .errors import BridgeError, FieldError, refusal
from .job import KeyedJob, Receipt
from .transport import Transport

MAX_JOBS = 1000
MAX_BYTES = 4 * 1024 * 1024
MAX_IN_FLIGHT = 4


class _Call(NamedTuple):
    job: KeyedJob
    send_by: float
    answer: asyncio.Future[Receipt]


class Batcher:
    """Sends the calls of one turn of the event loop, or those that waited for a free slot, as one batch."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._waiting: deque[_Call] = deque()
        self._senders: set[asyncio.Task[None]] = set()

    def submit(self, job: KeyedJob, send_by: float) -> asyncio.Future[Receipt]:
        """After `send_by` (by `time.monotonic`) the job's key may be forgotten, so it fails unsent."""
        loop = asyncio.get_running_loop()
        call = _Call(job, send_by, loop.create_future())
        self._waiting.append(call)
        if len(self._senders) < MAX_IN_FLIGHT:
            self._senders.add(loop.create_task(self._drain(), eager_start=False))
        return call.answer

    async def _drain(self) -> None:
        try:
            while calls := self._take():
                await self._send(calls)
        finally:
            # Not in a done callback: a call made before that ran would find every slot taken.
            self._senders.discard(asyncio.current_task())

    def _take(self) -> list[_Call]:
        calls: list[_Call] = []
        size, now = 0, time.monotonic()
        while self._waiting and len(calls) < MAX_JOBS:
            if calls and size + self._waiting[0].job.size > MAX_BYTES:
                break
            call = self._waiting.popleft()
            if now > call.send_by:
                _settle(call, refusal(503, "the job waited too long behind other calls"))
            elif not call.answer.cancelled():
                calls.append(call)
                size += call.job.size
        return calls

    async def _send(self, calls: list[_Call]) -> None:
        try:
            answers = await self._transport.enqueue([call.job for call in calls], partial=True)
            for index, (call, answer) in enumerate(zip(calls, answers, strict=True)):
                _settle(call, _alone(answer, index) if isinstance(answer, BridgeError) else answer)
        except Exception as error:
            # A proxy may have a smaller limit than the bridge's.
            if isinstance(error, BridgeError) and error.status == 413 and (half := len(calls) // 2):
                await asyncio.gather(self._send(calls[:half]), self._send(calls[half:]))
                return
            for call in calls:
                _settle(call, error)


def _settle(call: _Call, answer: Receipt | Exception) -> None:
    if call.answer.done():
        return
    if isinstance(answer, Exception):
        call.answer.set_exception(answer)
    else:
        call.answer.set_result(answer)


def _alone(error: BridgeError, index: int) -> BridgeError:
    """The caller sent one job, so its place in the batch would only confuse."""
    place = f"/jobs/{index}"
    errors = [FieldError(pointer.removeprefix(place), detail) for pointer, detail in error.errors]
    return refusal(error.status, str(error).replace(f"{place}/", "/"), errors)
