"""Delivers jobs by HTTP. The only module that knows pyreqwest."""

import asyncio
import contextlib
import time
from datetime import timedelta

from pyreqwest.bytes import Bytes
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import ConnectError, ConnectTimeoutError, PyreqwestError, RequestTimeoutError
from pyreqwest.http import Url
from pyreqwest.request import StreamRequest
from pyreqwest.response import Response

from bridge.config.model import Route
from bridge.errors import ConfigError
from bridge.job import REPLY_BYTES, SUCCESS, Answer, Job, Result
from bridge.worker.targets.headers import Headers
from bridge.worker.targets.reply import read_reply
from bridge.worker.targets.tls import Pems, read_pems

_CONNECT_TIMEOUT = 5.0
#: The status has decided the result by then; a body that takes longer is cut.
_REPLY_TIME = 2.0
#: Below the five seconds after which many servers close an idle connection.
_IDLE_TIMEOUT = 4.0
#: A connection that the target had already closed fails within a round trip.
_STALE_WITHIN = 0.5
_WORTH_COPYING = 8 << 10


class WebhookTarget:
    def __init__(self, name: str, route: Route) -> None:
        self._headers = Headers(name, route)
        self._abort_on = frozenset(route.abort_on)
        self._timeout = route.timeout
        self._policy = route.policy
        self._answered_at = -_IDLE_TIMEOUT
        pems = read_pems(name, route)
        try:
            self._url = Url(route.target.url)
            self._pooled = self._builder(route, pems).build()
            self._unpooled = self._builder(route, pems).pool_max_idle_per_host(0).build()
        except ValueError as error:
            key = "tls" if route.tls else "target"
            raise ConfigError(f"routes.{name}.{key}: cannot be used: {_cause(error)}") from None

    def _builder(self, route: Route, pems: Pems) -> ClientBuilder:
        builder = (
            ClientBuilder()
            .follow_redirects(False)
            .no_proxy()
            .gzip(False)
            .brotli(False)
            .zstd(False)
            .deflate(False)
            .error_for_status(False)
            .http1_lower_case_headers()
            .user_agent("resque-bridge")
            .default_headers(self._headers.fixed)
            .timeout(timedelta(seconds=route.timeout))
            .connect_timeout(timedelta(seconds=_CONNECT_TIMEOUT))
            .pool_idle_timeout(timedelta(seconds=_IDLE_TIMEOUT))
        )
        if pems.ca:
            builder = builder.add_root_certificate_pem(pems.ca)
        if pems.cert and pems.key:
            builder = builder.identity_pem(pems.cert + pems.key)
        return builder

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    async def deliver(self, job: Job, client: Client | None = None) -> Answer:
        # A kept connection that breaks may have been stale, or the worker may have crashed on this job.
        # We cannot tell which, and send it again, so a job that is to run only once gets a new one.
        if self._policy.attempts_for(job) == 1:
            client = self._unpooled
        headers = self._headers.of(job, job.payload)
        headers += (
            ("bridge-queue", job.queue),
            ("bridge-attempt", str(job.attempt)),
            ("content-type", "application/octet-stream" if job.class_name is None else "application/json"),
        )
        if not job.payload:
            # The library leaves it out, and many servers refuse a POST without it.
            headers.append(("content-length", "0"))
        builder = (client or self._pooled).post(self._url).headers(headers)
        # The library copies text. Bytes it borrows, and its thread then needs the GIL to give them back.
        if len(job.payload) < _WORTH_COPYING and job.payload.isascii():
            builder = builder.body_text(job.payload.decode())
        else:
            builder = builder.body_bytes(job.payload)
        # With no buffer, the status arrives even if the body never does.
        request = builder.streamed_read_buffer_limit(0).build_streamed()
        began = time.monotonic()
        try:
            # A reply that is read at once needs no closing: it goes with this frame.
            response = await request.__aenter__()
        except (ConnectError, ConnectTimeoutError) as error:
            return Answer(Result.FAILED, f"no connection: {_cause(error)}", outage=True)
        except RequestTimeoutError:
            return Answer(Result.FAILED, f"no answer in {self._timeout:g} s", outage=True, timed_out=True)
        except PyreqwestError as error:
            maybe_reused = client is None and self._answered_at > began - _IDLE_TIMEOUT
            if maybe_reused and time.monotonic() - began < _STALE_WITHIN:
                return await self.deliver(job, self._unpooled)
            return Answer(Result.FAILED, f"connection lost: {_cause(error)}", outage=True, may_have_run=True)
        status = response.status
        chunks: list[Bytes] = []
        if status != 204 and (left := _read_at_hand(response, chunks)) > 0:
            await _read_rest(request, response, chunks, left)
        self._answered_at = time.monotonic()
        named = _header(response, "bridge-result")
        if named is None and 200 <= status < 300 and not job.tracked:
            return SUCCESS
        body = b"".join(chunks)[:REPLY_BYTES]
        return read_reply(status, named, _header(response, "retry-after"), body, self._abort_on)


def _header(response: Response, name: str) -> str | None:
    try:
        return response.get_header(name)
    except ValueError:
        return "(not ASCII)"


def _read_at_hand(response: Response, chunks: list[Bytes]) -> int:
    """Reads what came along with the status, which needs no timer. Returns how many bytes may follow."""
    try:
        left = min(int(response.get_header("content-length") or REPLY_BYTES), REPLY_BYTES)
    except ValueError:
        left = REPLY_BYTES
    while left > 0:
        reading = response.body_reader.read_chunk()
        try:
            reading.send(None)
        except StopIteration as read:
            if (chunk := read.value) is None:
                return 0
            chunks.append(chunk)
            left -= len(chunk)
        except PyreqwestError:
            return 0
        else:
            reading.close()
            break
    return left


async def _read_rest(request: StreamRequest, response: Response, chunks: list[Bytes], left: int) -> None:
    """As much as comes in time."""
    try:
        with contextlib.suppress(TimeoutError, PyreqwestError):
            async with asyncio.timeout(_REPLY_TIME):
                while left > 0 and (chunk := await response.body_reader.read_chunk()) is not None:
                    chunks.append(chunk)
                    left -= len(chunk)
    finally:
        await request.__aexit__(None, None, None)


def _cause(error: Exception) -> str:
    # The innermost cause. The outer ones repeat the URL, which may hold a secret.
    causes = getattr(error, "details", {}).get("causes")
    return str(causes[-1]["message"] if causes else getattr(error, "message", error)).partition(" for url")[0]
