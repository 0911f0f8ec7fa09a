"""Delivers jobs to a gRPC WorkerService."""

import asyncio
import contextlib
import re
import time
from collections.abc import Iterator

import grpc
from google.protobuf.message import DecodeError

from bridge.config.model import Route
from bridge.job import SUCCESS, Answer, Job, Result
from bridge.protocol import answer_from
from bridge.v1.worker_pb2 import RESULT_SUCCESS, PerformRequest, PerformResponse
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
# grpcio looks a name up again only when a connection breaks, and after a failed look-up it waits for
# up to two minutes. A new channel finds a name's new addresses, and a name that has come back.
_CHANNEL_LIFE = 30.0
_FAILING_CHANNEL_LIFE = 2.0
#: RESOURCE_EXHAUSTED for a message over a size limit is this job's fault alone.
_TOO_LARGE = re.compile(r"larger than max|metadata size exceeds")
_BARE_SUCCESSES = (b"", PerformResponse(result=RESULT_SUCCESS).SerializeToString())


class _Metadata(grpc.aio.Metadata):
    """Pairs that are only ever iterated. grpcio would first copy a tuple of them into a dict of lists."""

    def __init__(self, pairs: list[tuple[str, str]]) -> None:
        self._pairs = pairs

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)


class _Channel:
    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        if credentials:
            self._channel = grpc.aio.secure_channel(address, credentials, _OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(address, _OPTIONS)
        self.perform: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            "/bridge.v1.WorkerService/Perform"
        )
        self.opened_at = time.monotonic()
        self.life = _CHANNEL_LIFE
        self.calls = 0

    async def close(self) -> None:
        await self._channel.close(None)


class GrpcTarget:
    def __init__(self, name: str, route: Route) -> None:
        self._headers = Headers(name, route)
        self._timeout = float(route.timeout)
        self._address = f"dns:///{route.target.address}"
        pems = read_pems(name, route)
        self._credentials = grpc.ssl_channel_credentials(*pems) if route.target.is_tls else None
        self._channel = _Channel(self._address, self._credentials)

    async def close(self) -> None:
        await self._channel.close()

    async def deliver(self, job: Job) -> Answer:
        request, signed = _request(job)
        metadata = self._headers.of(job, signed) + self._headers.fixed
        del signed
        # grpcio's code empties the CPU's caches, so a turn's jobs all get this far before any enters it.
        await asyncio.sleep(0)
        channel = self._channel
        if time.monotonic() - channel.opened_at > channel.life:
            old, channel = channel, _Channel(self._address, self._credentials)
            self._channel = channel
            if not old.calls:
                await old.close()
        channel.calls += 1
        try:
            reply = await channel.perform(request, timeout=self._timeout, metadata=_Metadata(metadata))
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details() or ""
            if code is _Code.UNAVAILABLE:
                channel.life = _FAILING_CHANNEL_LIFE
            return Answer(
                Result.ABORT if code in _ABORTS else Result.FAILED,
                f"gRPC {code.name}",
                error=f"gRPC {code.name}: {details}",
                outage=code in _OUTAGES and not _TOO_LARGE.search(details),
                timed_out=code is _Code.DEADLINE_EXCEEDED,
                may_have_run=code is _Code.UNAVAILABLE,
            )
        finally:
            channel.calls -= 1
            if channel is not self._channel and not channel.calls:
                await channel.close()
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
