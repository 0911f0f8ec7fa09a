"""Delivers jobs to a gRPC WorkerService."""

import contextlib
import re
import time

import grpc
from google.protobuf.message import DecodeError

from bridge.config.model import Route
from bridge.job import SUCCESS, Answer, Job, Result
from bridge.protocol import answer_from
from bridge.v1.worker_pb2 import RESULT_SUCCESS, PerformRequest, PerformResponse
from bridge.worker.targets.grpc_channel import CallError, Channel
from bridge.worker.targets.headers import Headers
from bridge.worker.targets.tls import read_pems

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
# grpcio looks a name up again only when a connection breaks, and after a failed look-up it waits for
# up to two minutes. A new channel finds a name's new addresses, and a name that has come back.
_CHANNEL_LIFE = 30.0
_FAILING_CHANNEL_LIFE = 2.0
#: RESOURCE_EXHAUSTED for a message over a size limit is this job's fault alone.
_TOO_LARGE = re.compile(r"larger than max|metadata size exceeds")
_BARE_SUCCESSES = (b"", PerformResponse(result=RESULT_SUCCESS).SerializeToString())


class GrpcTarget:
    def __init__(self, name: str, route: Route) -> None:
        self._headers = Headers(name, route)
        self._timeout = float(route.timeout)
        self._address = f"dns:///{route.target.address}"
        pems = read_pems(name, route)
        self._credentials = grpc.ssl_channel_credentials(*pems) if route.target.is_tls else None
        self._open()

    def _open(self) -> None:
        self._channel = Channel(self._address, self._credentials)
        self._opened_at = time.monotonic()
        self._life = _CHANNEL_LIFE

    async def close(self) -> None:
        await self._channel.retire()

    async def deliver(self, job: Job) -> Answer:
        request, signed = _request(job)
        metadata = (*self._headers.of(job, signed), *self._headers.fixed)
        del signed
        if time.monotonic() - self._opened_at > self._life:
            old = self._channel
            self._open()
            await old.retire()
        channel = self._channel
        try:
            reply = await channel.perform(request, metadata, self._timeout)
        except CallError as error:
            code, details = error.code, error.details
            if code is _Code.UNAVAILABLE and channel is self._channel:
                self._life = _FAILING_CHANNEL_LIFE
            return Answer(
                Result.ABORT if code in _ABORTS else Result.FAILED,
                f"gRPC {code.name}",
                error=f"gRPC {code.name}: {details}",
                outage=code in _OUTAGES and not _TOO_LARGE.search(details),
                timed_out=code is _Code.DEADLINE_EXCEEDED,
                may_have_run=code is _Code.UNAVAILABLE and not error.unsent,
            )
        return SUCCESS if reply in _BARE_SUCCESSES else _read_reply(reply)


def _request(job: Job) -> tuple[bytes, bytes]:
    """The message, and the part of it that is signed."""
    if job.class_name is None:
        request = PerformRequest(id=job.id, queue=job.queue, attempt=job.attempt, raw=job.payload)
        return request.SerializeToString(), job.payload
    request = PerformRequest(
        id=job.id,
        queue=job.queue,
        attempt=job.attempt,
        class_name=job.class_name,
        args_json=job.args_json.decode(),
    )
    return request.SerializeToString(), b"%b\n%b" % (job.class_name.encode(), job.args_json)


def _read_reply(reply: bytes | None) -> Answer:
    if reply is not None:
        with contextlib.suppress(DecodeError):
            return answer_from(PerformResponse.FromString(reply))
    return Answer(None, "the reply is not a PerformResponse")
