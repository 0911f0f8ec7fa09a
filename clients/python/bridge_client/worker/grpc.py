import json
from dataclasses import replace
from typing import Any

import grpc

from ..protobuf import result_fields
from ..v1.worker_pb2 import PerformRequest, PerformResponse
from ..v1.worker_pb2_grpc import WorkerServiceServicer, add_WorkerServiceServicer_to_server
from .delivery import Delivery
from .worker import Worker


async def start_grpc(
    worker: Worker, address: str, credentials: grpc.ServerCredentials | None = None
) -> grpc.aio.Server:
    """Serves the worker at `host:port`, in plain text unless given credentials."""
    # Without the first option, a second server would share the port silently.
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", worker.max_bytes)]
    server = grpc.aio.server(options=options)
    add_WorkerServiceServicer_to_server(_Servicer(worker), server)
    if credentials:
        server.add_secure_port(address, credentials)
    else:
        server.add_insecure_port(address)
    await server.start()
    return server


class _Servicer(WorkerServiceServicer):
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def Perform(self, request: PerformRequest, context: Any) -> PerformResponse:
        headers = dict(context.invocation_metadata())
        raw = request.raw if request.HasField("raw") else None
        signed = f"{request.class_name}\n{request.args_json}".encode() if raw is None else raw
        if fault := self._worker.distrust(headers, signed):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, fault)

        # The id in the metadata is the one that the signature covers.
        job = Delivery(headers.get("webhook-id", request.id), request.queue, request.attempt, raw=raw)
        if raw is None:
            job = replace(job, class_name=request.class_name, args=json.loads(request.args_json or "[]"))
        return PerformResponse(**result_fields(await self._worker.perform(job, headers)))
