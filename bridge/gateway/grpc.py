"""The gateway over gRPC: messages in, the same admission, messages out."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import grpc
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.any_pb2 import Any as AnyMessage
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2
from msgspec import Raw

from bridge.errors import Problem
from bridge.gateway.admission import Admission
from bridge.gateway.auth import Auth, Caller
from bridge.gateway.connection import BODY_TIME
from bridge.gateway.follow_up import FollowUp
from bridge.gateway.request import (
    SMALL_BODY,
    JobRequest,
    RawRequest,
    check_batch_size,
    refuse_batch_key,
    set_key,
)
from bridge.gateway.submission import Receipt
from bridge.protocol import answer_from
from bridge.store.tracking import JobStatus
from bridge.v1 import gateway_pb2 as pb

type Context = grpc.aio.ServicerContext[bytes, Message]
type Metadata = dict[str, Any]
type Method = Callable[[Any, Caller, Metadata], Awaitable[Message]]

SERVICE = pb.DESCRIPTOR.services_by_name["GatewayService"].full_name
_Code = grpc.StatusCode
_CODES = {
    401: _Code.UNAUTHENTICATED,
    403: _Code.PERMISSION_DENIED,
    404: _Code.NOT_FOUND,
    408: _Code.DEADLINE_EXCEEDED,
    409: _Code.ALREADY_EXISTS,
    410: _Code.NOT_FOUND,
    413: _Code.RESOURCE_EXHAUSTED,
    429: _Code.RESOURCE_EXHAUSTED,
    503: _Code.UNAVAILABLE,
}
#: Clients refuse trailers beyond 8 KiB.
_DETAILS_BYTES = 3000
_TEXT_BYTES = 600
_TOKEN_HOLDER = Caller("", (), ())
#: A batch with its jobs left as bytes, to count them: two million empty ones would take 360 MB parsed.
_unparsed = descriptor_pb2.FileDescriptorProto(name="unparsed")
_unparsed.message_type.add(name="Batch").field.add(
    name="jobs", number=1, label="LABEL_REPEATED", type="TYPE_BYTES"
)
_UnparsedBatch: Any = message_factory.GetMessages([_unparsed])["Batch"]


class GrpcGateway:
    def __init__(self, auth: Auth, admission: Admission, follow_up: FollowUp) -> None:
        self._auth = auth
        self._admission = admission
        self._follow_up = follow_up

    def handlers(self) -> dict[str, grpc.RpcMethodHandler[Any, Any]]:
        return {
            "Enqueue": self._handler(self._enqueue, pb.EnqueueRequest, submits=True),
            "EnqueueBatch": self._handler(self._enqueue_batch, pb.EnqueueBatchRequest, submits=True),
            "GetJob": self._handler(self._get_job, pb.GetJobRequest),
            "CancelJob": self._handler(self._cancel_job, pb.CancelJobRequest),
            "Heartbeat": self._handler(self._heartbeat, pb.HeartbeatRequest, needs_token=False),
            "ReportResult": self._handler(self._report_result, pb.ReportResultRequest, needs_token=False),
        }

    def _handler(
        self, method: Method, kind: type[Message], submits: bool = False, needs_token: bool = True
    ) -> grpc.RpcMethodHandler[Any, Any]:
        async def handle(_: object, context: Context) -> Message:
            metadata: Metadata = dict(context.invocation_metadata() or ())
            try:
                token = metadata.get("authorization")
                caller = self._auth.caller(token and token.encode()) if needs_token else _TOKEN_HOLDER
                if submits:
                    self._admission.check_open()
                request = await _read(context, kind)
            except Problem as problem:
                if submits:
                    self._admission.count_refusal(problem)
                await _abort(context, problem)
            try:
                return await method(request, caller, metadata)
            except Problem as problem:
                too_late = problem.status == 409 and not submits
                await _abort(context, problem, _Code.FAILED_PRECONDITION if too_late else None)

        # On the wire this is a unary call. Reading the message ourselves lets us check the token
        # first, and limit how long it takes to arrive.
        return grpc.stream_unary_rpc_method_handler(
            handle, response_serializer=lambda m: m.SerializeToString()
        )

    async def _enqueue(self, request: pb.EnqueueRequest, caller: Caller, metadata: Metadata) -> Message:
        jobs = [_job_request(request.job, metadata.get("idempotency-key"))]
        (receipt,) = await self._admission.submit(caller, jobs, metadata.get("traceparent")).wait()
        assert isinstance(receipt, Receipt)
        response = pb.EnqueueResponse()
        job = response.job
        job.id, job.queue, job.duplicate = receipt.id, receipt.queue, receipt.duplicate
        return response

    async def _enqueue_batch(
        self, request: pb.EnqueueBatchRequest, caller: Caller, metadata: Metadata
    ) -> Message:
        try:
            refuse_batch_key(metadata.get("idempotency-key"))
            check_batch_size(len(request.jobs))
        except Problem as problem:
            self._admission.count_refusal(problem)
            raise
        trace = metadata.get("traceparent")
        requests = [_job_request(job) for job in request.jobs]
        response = pb.EnqueueBatchResponse()
        add = response.jobs.add
        for place in await self._admission.submit(caller, requests, trace, True, request.partial).wait():
            if isinstance(place, Problem):
                errors = [pb.FieldError(pointer=pointer, detail=detail) for pointer, detail in place.errors]
                add(
                    error=pb.Problem(
                        status=place.status, title=place.title, detail=place.detail, errors=errors
                    )
                )
            else:
                add(id=place.id, queue=place.queue, duplicate=place.duplicate)
        return response

    async def _get_job(self, request: pb.GetJobRequest, caller: Caller, _: Metadata) -> Message:
        wait = request.wait.ToNanoseconds() / 1e9
        return pb.GetJobResponse(job=_status(await self._follow_up.look_up(caller, request.id, wait)))

    async def _cancel_job(self, request: pb.CancelJobRequest, caller: Caller, _: Metadata) -> Message:
        return pb.CancelJobResponse(job=_status(await self._follow_up.cancel(caller, request.id)))

    async def _heartbeat(self, request: pb.HeartbeatRequest, caller: Caller, _: Metadata) -> Message:
        await self._follow_up.heartbeat(request.token)
        return pb.HeartbeatResponse()

    async def _report_result(self, request: pb.ReportResultRequest, caller: Caller, _: Metadata) -> Message:
        await self._follow_up.report(request.token, answer_from(request))
        return pb.ReportResultResponse()


async def _read(context: Context, kind: type[Message]) -> Message:
    try:
        async with asyncio.timeout(BODY_TIME):
            data = await context.read()
    except TimeoutError:
        raise Problem(408, "the request was sent too slowly") from None
    if not isinstance(data, bytes):
        raise Problem(400, "the call has no message")
    try:
        if len(data) > SMALL_BODY and kind is pb.EnqueueBatchRequest:
            check_batch_size(len(_UnparsedBatch.FromString(data).jobs))
        return kind.FromString(data)
    except DecodeError:
        raise Problem(
            400, f"the message is not a valid {kind.__name__}, or has text that is not valid UTF-8"
        ) from None


def _job_request(job: pb.Job, key: str | None = None) -> JobRequest | Problem:
    request = RawRequest() if job.HasField("raw") else JobRequest()
    for field, value in job.ListFields():
        name = field.name
        if name == "args_json":
            request.args = Raw(value.removeprefix("\ufeff"))
        elif name == "kwargs":
            request.kwargs = Raw(value.removeprefix("\ufeff"))
        elif name in ("delay", "ttl", "idempotency_window"):
            setattr(request, name, value.ToNanoseconds() / 1e9)
        elif name in ("run_at", "expires_at"):
            try:
                setattr(request, name, value.ToJsonString())
            except ValueError:
                return Problem.at(
                    f"/{name}", f"`{name}` is not a valid Timestamp; it counts seconds since 1970"
                )
        else:
            setattr(request, name, value)
    if key is not None:
        try:
            set_key(request, key.encode())
        except Problem as problem:
            return problem
    return request


def _status(status: JobStatus) -> pb.JobStatus:
    return pb.JobStatus(
        id=status.id,
        queue=status.queue,
        state=pb.JobState.Value(f"JOB_STATE_{status.state.upper()}"),
        attempts=status.attempts,
        error=status.error or "",
        output_json=bytes(status.output or b"").decode(),
    )


async def _abort(context: Context, problem: Problem, code: grpc.StatusCode | None = None) -> NoReturn:
    code = code or _CODES.get(problem.status, _Code.INVALID_ARGUMENT)
    trailers: list[tuple[str, str | bytes]] = [("bridge-status", str(problem.status))]
    if problem.retry_after:
        trailers.append(("retry-after", str(problem.retry_after)))
    violations = error_details_pb2.BadRequest()
    for pointer, detail in problem.errors or (
        [("", problem.detail)] if code is _Code.INVALID_ARGUMENT else ()
    ):
        if violations.ByteSize() < _DETAILS_BYTES:
            violations.field_violations.add(field=_cut(pointer), description=_cut(detail))
    message = _cut(problem.detail)
    if violations.field_violations:
        packed = AnyMessage()
        packed.Pack(violations)
        status = status_pb2.Status(code=code.value[0], message=message, details=[packed])
        trailers.append(("grpc-status-details-bin", status.SerializeToString()))
    await context.abort(code, message, tuple(trailers))


def _cut(text: str) -> str:
    data = text.encode()
    if len(data) <= _TEXT_BYTES:
        return text
    half = _TEXT_BYTES // 2
    return (data[:half] + b" ... " + data[-half:]).decode(errors="ignore")
