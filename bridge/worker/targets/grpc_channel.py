"""Calls a WorkerService. The only module that knows grpcio's internals, for which grpcio is pinned.

It uses the compiled call object inside grpc.aio's own, whose task and bookkeeping would add a fifth to the
cost of a delivery.
"""

import asyncio
import time
import types
from collections.abc import Generator
from typing import Any

import grpc
from grpc import _observability

_METHOD = b"/bridge.v1.WorkerService/Perform"
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_NO_CONNECTION = ("connections to all backends failing", "errors resolving")
_FAILING = grpc.ChannelConnectivity.TRANSIENT_FAILURE
_OPTIONS = (
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is the time that a connection gets to open.
    ("grpc.min_reconnect_backoff_ms", 5000),
    # A status's message travels as metadata, and past this limit the status itself is lost.
    ("grpc.max_metadata_size", 64 << 10),
)
# Or else each call takes a lock to look for a plugin that the bridge never loads.
_observability._SERVICES_TO_EXCLUDE.append(_METHOD)


class CallError(Exception):
    def __init__(self, code: grpc.StatusCode, details: str, unsent: bool) -> None:
        self.code = code
        self.details = details
        #: The call got no connection, so no worker has seen it.
        self.unsent = unsent


class Channel:
    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        self._channel: Any
        if credentials:
            self._channel = grpc.aio.secure_channel(address, credentials, _OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(address, _OPTIONS)
        self._new_call = self._channel._channel.call
        self._spent: list[object] = []
        self._calls = 0
        self._retired = False

    async def perform(
        self, request: bytes, metadata: tuple[tuple[str, str], ...], timeout: float
    ) -> bytes | None:
        """The reply, or None if the call succeeded without one."""
        self._calls += 1
        call = None
        try:
            await _let_others_catch_up()
            call = self._new_call(_METHOD, time.time() + timeout, None, None)
            await _let_others_catch_up()
            reply: bytes | None = await call.unary_unary(request, metadata)
            if not call.is_ok():
                raise self._error(await call.status())
            self._free_later(call)
            return reply
        finally:
            if call is not None and not call.done():
                call.cancel("the attempt was cut off")
            self._calls -= 1
            if self._retired and not self._calls:
                await self._channel.close()

    async def retire(self) -> None:
        """Closes the channel once its calls have ended."""
        self._retired = True
        if not self._calls:
            await self._channel.close()

    def _error(self, status: Any) -> CallError:
        details = status.details() or ""
        # A worker may pass on these words from a call of its own, but then we have a connection.
        unsent = details.startswith(_NO_CONNECTION) and self._channel.get_state() is _FAILING
        return CallError(_CODES.get(status.code(), grpc.StatusCode.UNKNOWN), details, unsent)

    def _free_later(self, call: object) -> None:
        """Two passes of the loop on, the outcome has gone to Redis and the process has time to spare."""
        if not self._spent:
            loop = asyncio.get_running_loop()
            loop.call_soon(loop.call_soon, self._spent.clear)
        self._spent.append(call)


@types.coroutine
def _let_others_catch_up() -> Generator[None]:
    """Each step's code empties the CPU's caches, so a turn's jobs all take one step before any the next."""
    yield
