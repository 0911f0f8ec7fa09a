"""The gateway over gRPC: messages in, the same admission, messages out."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from bridge.errors import Problem, RedisUnavailableError
from bridge.gateway.admission import Admission
from bridge.gateway.auth import Auth, Caller
from bridge.gateway.follow_up import FollowUp
from bridge.gateway.gathering import Gathering
from bridge.gateway.grpc_errors import Context, abort
from bridge.gateway.grpc_messages import fill_receipt, job_request, job_requests, job_status
from bridge.gateway.grpc_reading import OpenReader, read
from bridge.gateway.request import check_batch_size, refuse_batch_key
from bridge.protocol import answer_from
from bridge.v1 import gateway_pb2 as pb

type Metadata = dict[str, Any]
type Method = Callable[[Any, Caller, Metadata], Awaitable[Message]]

SERVICE = pb.DESCRIPTOR.services_by_name["GatewayService"].full_name
#: For calls whose credential is a delivery's token, inside the message.
_NO_CALLER = Caller("", (), ())


class GrpcGateway:
    def __init__(self, auth: Auth, admission: Admission, follow_up: FollowUp) -> None:
        self._auth = auth
        self._admission = admission
        self._follow_up = follow_up
        self._gathering = Gathering()
        self._open_reader = OpenReader()

    def handlers(self) -> dict[str, grpc.RpcMethodHandler[Any, Any]]:
        return {
            "Enqueue": self._handler(self._enqueue, pb.EnqueueRequest, submits=True),
            "EnqueueBatch": self._handler(self._enqueue_batch, pb.EnqueueBatchRequest, submits=True),
            "GetJob": self._handler(self._get_job, pb.GetJobRequest),
            "CancelJob": self._handler(self._cancel_job, pb.CancelJobRequest),
            "Heartbeat": self._handler(self._heartbeat, pb.HeartbeatRequest, needs_bearer=False),
            "ReportResult": self._handler(self._report_result, pb.ReportResultRequest, needs_bearer=False),
        }

    def _handler(
        self, method: Method, kind: type[Message], submits: bool = False, needs_bearer: bool = True
    ) -> grpc.RpcMethodHandler[Any, Any]:
        async def handle(_: object, context: Context) -> Message:
            metadata: Metadata = dict(context.invocation_metadata() or ())
            try:
                token = metadata.get("authorization")
                caller = self._auth.caller(token and token.encode()) if needs_bearer else _NO_CALLER
                if submits:
                    self._admission.check_open()
                request = await (read if needs_bearer else self._open_reader.read)(context, kind)
            except Problem as problem:
                if submits:
                    self._admission.count_refusal(problem)
                await abort(context, problem)
            try:
                return await method(request, caller, metadata)
            except Problem as problem:
                too_late = problem.status == 409 and not submits
                await abort(context, problem, grpc.StatusCode.FAILED_PRECONDITION if too_late else None)
            except RedisUnavailableError as error:
                await abort(context, Problem(503, str(error)))

        # On the wire this is a unary call. Reading the message ourselves lets us check the token
        # first, and limit how long it takes to arrive.
        return grpc.stream_unary_rpc_method_handler(
            handle, response_serializer=lambda m: m.SerializeToString()
        )

    async def _enqueue(self, request: pb.EnqueueRequest, caller: Caller, metadata: Metadata) -> Message:
        jobs = [job_request(request.job, metadata.get("idempotency-key"))]
        gathering = self._gathering
        gathering.in_flight += 1
        try:
            if crowd := gathering.join():
                await crowd
            (receipt,) = await self._admission.submit(caller, jobs, metadata.get("traceparent")).wait()
        finally:
            gathering.in_flight -= 1
        response = pb.EnqueueResponse()
        fill_receipt(response.job, receipt)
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
        requests = job_requests(request)
        response = pb.EnqueueBatchResponse()
        add = response.jobs.add
        for place in await self._admission.submit(caller, requests, trace, True, request.partial).wait():
            fill_receipt(add(), place)
        return response

    async def _get_job(self, request: pb.GetJobRequest, caller: Caller, _: Metadata) -> Message:
        wait = request.wait.ToNanoseconds() / 1e9
        return pb.GetJobResponse(job=job_status(await self._follow_up.look_up(caller, request.id, wait)))

    async def _cancel_job(self, request: pb.CancelJobRequest, caller: Caller, _: Metadata) -> Message:
        return pb.CancelJobResponse(job=job_status(await self._follow_up.cancel(caller, request.id)))

    async def _heartbeat(self, request: pb.HeartbeatRequest, caller: Caller, _: Metadata) -> Message:
        await self._follow_up.heartbeat(request.token)
        return pb.HeartbeatResponse()

    async def _report_result(self, request: pb.ReportResultRequest, caller: Caller, _: Metadata) -> Message:
        await self._follow_up.report(request.token, answer_from(request))
        return pb.ReportResultResponse()
