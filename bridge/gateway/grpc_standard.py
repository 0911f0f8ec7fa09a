"""gRPC's standard health and reflection services. Anyone may call them, so we read their messages."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from bridge.errors import Problem
from bridge.gateway.grpc import SERVICE
from bridge.gateway.grpc_errors import Context, abort
from bridge.gateway.grpc_reading import OpenReader

_Response = health_pb2.HealthCheckResponse
_LONGEST_NAME = 1000


class Health:
    """Answers as /readyz does."""

    def __init__(self, check_ready: Callable[[], Awaitable[None]]) -> None:
        self.servicer = health.aio.HealthServicer()
        self._check_ready = check_ready
        self._reader = OpenReader()
        self._watchers = 0

    def handler(self) -> grpc.GenericRpcHandler:
        serialize = _Response.SerializeToString
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Check": grpc.stream_unary_rpc_method_handler(self._check, response_serializer=serialize),
            "Watch": grpc.stream_stream_rpc_method_handler(self._watch, response_serializer=serialize),
        }
        return grpc.method_handlers_generic_handler(health.SERVICE_NAME, methods)

    async def keep_watchers_informed(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._watchers:
                await self._refresh()

    async def _check(self, _: object, context: Context) -> Any:
        return await self.servicer.Check(await self._request(context), context)

    async def _watch(self, _: object, context: Context) -> None:
        request = await self._request(context)
        self._watchers += 1
        try:
            await self.servicer.Watch(request, context)
        finally:
            self._watchers -= 1

    async def _request(self, context: Context) -> health_pb2.HealthCheckRequest:
        try:
            name = (await self._reader.read(context, health_pb2.HealthCheckRequest)).service
        except Problem as problem:
            await abort(context, problem)
        await self._refresh()
        return health_pb2.HealthCheckRequest(service=name[:_LONGEST_NAME])

    async def _refresh(self) -> None:
        ready = False
        with contextlib.suppress(Problem):
            await self._check_ready()
            ready = True
        for service in ("", SERVICE):
            await self.servicer.set(service, _Response.SERVING if ready else _Response.NOT_SERVING)


def reflection_handler() -> grpc.GenericRpcHandler:
    servicer: Any = reflection.aio.ReflectionServicer([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME])
    reader = OpenReader()

    async def requests(context: Context) -> AsyncIterator[reflection_pb2.ServerReflectionRequest]:
        # The stream ends when the client has no more to ask, or breaks a limit.
        with contextlib.suppress(Problem):
            while True:
                yield await reader.read(context, reflection_pb2.ServerReflectionRequest)

    async def describe(_: object, context: Context) -> None:
        async for response in servicer.ServerReflectionInfo(requests(context), context):
            await context.write(response)

    serialize = reflection_pb2.ServerReflectionResponse.SerializeToString
    method: grpc.RpcMethodHandler[Any, Any] = grpc.stream_stream_rpc_method_handler(
        describe, response_serializer=serialize
    )
    return grpc.method_handlers_generic_handler(reflection.SERVICE_NAME, {"ServerReflectionInfo": method})
