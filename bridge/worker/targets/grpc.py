"""Delivers jobs to a gRPC WorkerService."""

import grpc

from bridge.config.model import Route
from bridge.job import SUCCESS, Answer, Job, Result
from bridge.protocol import RESULTS, answer_from
from bridge.v1.worker_pb2 import PerformRequest, PerformResponse
from bridge.worker.targets.headers import Headers

_Code = grpc.StatusCode
_ABORTS = frozenset({_Code.INVALID_ARGUMENT, _Code.FAILED_PRECONDITION, _Code.OUT_OF_RANGE})
_OUTAGES = frozenset(
    {
        _Code.UNAVAILABLE,
        _Code.DEADLINE_EXCEEDED,
        _Code.UNAUTHENTICATED,
        _Code.PERMISSION_DENIED,
        _Code.RESOURCE_EXHAUSTED,
    }
)
_OPTIONS = (
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is the time that a connection gets to open.
    ("grpc.min_reconnect_backoff_ms", 5000),
)


class GrpcTarget:
    def __init__(self, name: str, route: Route) -> None:
        self._headers = Headers(name, route)
        self._timeout = float(route.timeout)
        address = f"dns:///{route.target.address}"
        if route.target.is_tls:
            files = {key: getattr(route.tls, key, None) for key in ("ca", "key", "cert")}
            pems = [file and file.read_pem(f"routes.{name}.tls.{key}") for key, file in files.items()]
            self._channel = grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(*pems), _OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(address, _OPTIONS)
        self._perform = self._channel.unary_unary(
            "/bridge.v1.WorkerService/Perform", PerformRequest.SerializeToString, PerformResponse.FromString
        )

    async def close(self) -> None:
        await self._channel.close(None)

    async def deliver(self, job: Job) -> Answer:
        if job.class_name is None:
            request = PerformRequest(id=job.id, queue=job.queue, attempt=job.attempt, raw=job.payload)
            metadata = self._headers.of(job, job.payload)
        else:
            request = PerformRequest(
                id=job.id,
                queue=job.queue,
                attempt=job.attempt,
                class_name=job.class_name,
                args_json=job.args_json.decode(),
            )
            metadata = self._headers.of(job, job.class_name.encode(), b"\n", job.args_json)
        try:
            response = await self._perform(
                request, timeout=self._timeout, metadata=(*metadata, *self._headers.fixed)
            )
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details() or ""
            return Answer(
                Result.ABORT if code in _ABORTS else Result.FAILED,
                f"gRPC {code.name}",
                error=f"gRPC {code.name}: {details}",
                # A message over the worker's size limit is this job's fault alone.
                outage=code in _OUTAGES and "larger than max" not in details,
                timed_out=code is _Code.DEADLINE_EXCEEDED,
            )
        if response is None:
            return Answer(None, "the reply is not a PerformResponse")
        if RESULTS.get(response.result) is Result.SUCCESS and not job.tracked:
            return SUCCESS
        return answer_from(response)
