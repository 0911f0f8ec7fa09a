"""Reads a call's message, within limits that grpcio does not have."""

import asyncio

from google.protobuf.message import Message

from bridge.errors import Problem
from bridge.gateway.grpc_errors import Context
from bridge.gateway.grpc_messages import parse
from bridge.gateway.limits import BODY_TIME

_MOST_OPEN_READS = 32
_OPEN_BYTES = 64 << 10


async def read[M: Message](context: Context, kind: type[M]) -> M:
    return parse(await _receive(context, asyncio.timeout(BODY_TIME)), kind)


class OpenReader:
    """For calls that need no token. grpcio holds up to 4 MiB for each before we can see its size."""

    def __init__(self) -> None:
        self._reading: dict[asyncio.Timeout, None] = {}

    async def read[M: Message](self, context: Context, kind: type[M]) -> M:
        if len(self._reading) >= _MOST_OPEN_READS:
            # The slowest goes, so that stalled calls cannot shut others out.
            del self._reading[oldest := next(iter(self._reading))]
            if not oldest.expired():
                oldest.reschedule(0)
        self._reading[limit := asyncio.timeout(BODY_TIME)] = None
        try:
            data = await _receive(context, limit)
        finally:
            self._reading.pop(limit, None)
        if len(data) > _OPEN_BYTES:
            del data  # The traceback would keep it.
            raise Problem(413, f"this call's message may have at most {_OPEN_BYTES:,} bytes")
        return parse(data, kind)


async def _receive(context: Context, limit: asyncio.Timeout) -> bytes:
    try:
        async with limit:
            data = await context.read()
    except TimeoutError:
        raise Problem(408, "the request was sent too slowly") from None
    if not isinstance(data, bytes):
        raise Problem(400, "the call has no message")
    return data
