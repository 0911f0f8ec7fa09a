import json
from datetime import timedelta
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import grpc
from google.rpc import error_details_pb2, status_pb2

from ..errors import BridgeError, FieldError, refusal
from ..job import JobState, JobStatus, KeyedJob, Receipt
from ..outcome import Outcome
from ..protobuf import result_fields
from ..v1 import gateway_pb2 as pb
from ..v1.gateway_pb2_grpc import GatewayServiceStub
from . import Connection, Tls

# By default the pause before reconnecting grows to two minutes.
_OPTIONS = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 2000)]

# For failures that come from gRPC or a proxy, and so have no `bridge-status` trailer.
_STATUSES = {
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 413,
    grpc.StatusCode.UNAVAILABLE: 503,
    grpc.StatusCode.CANCELLED: 503,
    grpc.StatusCode.INTERNAL: 503,
    grpc.StatusCode.DEADLINE_EXCEEDED: 504,
}


class GrpcTransport:
    def __init__(self, connection: Connection) -> None:
        url = urlsplit(connection.url)
        self._channel = (
            grpc.aio.secure_channel(url.netloc, _credentials(connection.tls or Tls()), _OPTIONS)
            if url.scheme == "grpcs"
            else grpc.aio.insecure_channel(url.netloc, _OPTIONS)
        )
        self._stub = GatewayServiceStub(self._channel)
        self._metadata = tuple(connection.headers.items())
        self._timeout = connection.timeout

    async def enqueue(self, jobs: list[KeyedJob], *, partial: bool) -> list[Receipt | BridgeError]:
        request = pb.EnqueueBatchRequest(jobs=map(_job, jobs), partial=partial)
        return [_answer(receipt) for receipt in (await self._call(self._stub.EnqueueBatch, request)).jobs]

    async def get_job(self, id: str, wait: float) -> JobStatus:
        request = pb.GetJobRequest(id=id)
        request.wait.FromTimedelta(timedelta(seconds=wait))
        return _status((await self._call(self._stub.GetJob, request, wait)).job)

    async def cancel(self, id: str) -> JobStatus:
        return _status((await self._call(self._stub.CancelJob, pb.CancelJobRequest(id=id))).job)

    async def heartbeat(self, token: str) -> None:
        await self._call(self._stub.Heartbeat, pb.HeartbeatRequest(token=token))

    async def report(self, token: str, outcome: Outcome) -> None:
        request = pb.ReportResultRequest(token=token, **result_fields(outcome))
        await self._call(self._stub.ReportResult, request)

    async def close(self) -> None:
        await self._channel.close()

    async def _call[Request, Reply](
        self, method: grpc.aio.UnaryUnaryMultiCallable[Request, Reply], request: Request, wait: float = 0
    ) -> Reply:
        try:
            return await method(request, metadata=self._metadata, timeout=self._timeout + wait)
        except grpc.aio.AioRpcError as error:
            raise _refusal(error) from error


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    ca, key, cert = (Path(path).read_bytes() if path else None for path in (tls.ca, tls.key, tls.cert))
    return grpc.ssl_channel_credentials(ca, key, cert)


def _job(keyed: KeyedJob) -> pb.Job:
    job = keyed.job
    args, kwargs = job.args_json.decode(), job.kwargs_json.decode()
    return pb.Job(class_name=job.class_name, args_json=args, kwargs=kwargs, **keyed.options)


def _answer(receipt: pb.Receipt) -> Receipt | BridgeError:
    if not receipt.HasField("error"):
        return Receipt(receipt.id, receipt.queue, receipt.duplicate)
    errors = [FieldError(error.pointer, error.detail) for error in receipt.error.errors]
    return refusal(receipt.error.status, receipt.error.detail, errors)


def _status(job: pb.JobStatus) -> JobStatus:
    state = cast("JobState", pb.JobState.Name(job.state).removeprefix("JOB_STATE_").lower())
    output = json.loads(job.output_json or "null")
    return JobStatus(job.id, job.queue, state, job.attempts, job.error or None, output)


def _refusal(error: grpc.aio.AioRpcError) -> BridgeError:
    trailers: dict[str, Any] = dict(tuple(cast("Any", error.trailing_metadata()) or ()))
    bad_request = error_details_pb2.BadRequest()
    for detail in status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        detail.Unpack(bad_request)
    return refusal(
        int(trailers.get("bridge-status") or _STATUSES.get(error.code(), 500)),
        error.details() or error.code().name,
        [FieldError(fault.field, fault.description) for fault in bad_request.field_violations],
        trailers.get("retry-after", ""),
    )
