"""One HTTP connection: uvicorn's protocol, with limits that it lacks and a short cut for submitting.

An ordinary submission skips ASGI, whose task and messages cost more than the job itself. Anything
else (chunks, Expect, pipelining, a refused token) takes uvicorn's own path to the same three steps.
"""

import asyncio
import math
from time import monotonic
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from bridge.errors import Problem
from bridge.gateway.auth import Caller
from bridge.gateway.http import BATCH, SINGLE, HttpGateway
from bridge.gateway.submission import Submission
from bridge.gateway.web import problem_response

HEAD_BYTES = 16 << 10
HEAD_TIME = 10.0
BODY_TIME = 30.0
#: Longer than load balancers keep an idle connection (commonly 60 s), so that they close first.
IDLE_TIME = 95.0

_IS_BATCH = {SINGLE.encode(): False, BATCH.encode(): True}
_ACCEPTED = (
    b"HTTP/1.1 202 Accepted\r\ndate: %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b"
)
_CLOSE = b"connection: close\r\n"
_HEAD_TOO_LARGE = Problem(431, f"the request line and headers may have at most {HEAD_BYTES:,} bytes")


class _Shortcut:
    """Stands where uvicorn keeps its request cycle, so that its pipelining and shutdown wait for us."""

    __slots__ = ("batch", "body", "caller", "disconnected", "headers", "keep_alive", "response_complete")
    message_event: ClassVar = asyncio.Event()
    response_started: ClassVar = False

    def __init__(self, caller: Caller, headers: dict[bytes, bytes], batch: bool) -> None:
        self.caller = caller
        self.headers = headers
        self.batch = batch
        self.body: list[bytes] = []
        self.keep_alive = True
        self.response_complete = False


class Connection(HttpToolsProtocol):
    def __init__(self, gateway: HttpGateway | None, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._gateway = gateway
        self._shortcut: _Shortcut | None = None
        self._expires_at = monotonic() + IDLE_TIME
        self._unread_since = math.inf
        self._receiving = False
        self._head_bytes = 0
        #: Bytes since the last piece of a body: the parser holds an endless header without telling us.
        self._unparsed = 0

    def enforce_time_limits(self, now: float) -> None:
        if now > self._unread_since + BODY_TIME:
            self.transport.abort()
        elif now > self._expires_at:
            if self._receiving:
                self._refuse_and_close(Problem(408, "the request was sent too slowly"))
            self.transport.close()

    def data_received(self, data: bytes | memoryview) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > 2 * HEAD_BYTES:
            self._refuse_and_close(_HEAD_TOO_LARGE)

    def on_message_begin(self) -> None:
        self.url = b""
        self.headers = []
        self._head_bytes = 0
        self._receiving = True
        self._expires_at = monotonic() + HEAD_TIME

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value) + 4
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._expires_at += BODY_TIME
        self._unparsed = 0
        if self._head_bytes + len(self.url) > HEAD_BYTES:
            self._refuse_and_close(_HEAD_TOO_LARGE)
            raise ValueError  # Stops the parser.
        if (batch := _IS_BATCH.get(self.url)) is not None and self._take_shortcut(batch):
            return
        url, headers = self.url, self.headers
        super().on_message_begin()
        self.url = url
        self.headers += headers
        self.expect_100_continue = any(n == b"expect" and v.lower() == b"100-continue" for n, v in headers)
        super().on_headers_complete()

    def _take_shortcut(self, batch: bool) -> bool:
        headers, parser = dict(self.headers), self.parser
        if not (
            self._gateway
            and (self.cycle is None or self.cycle.response_complete)
            and len(headers) == len(self.headers)
            and b"content-length" in headers
            and b"host" in headers
            and b"expect" not in headers
            and b"upgrade" not in headers
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and not self.flow.write_paused
        ):
            return False
        try:
            shortcut = _Shortcut(self._gateway.open(headers), headers, batch)
        except Problem:
            return False
        shortcut.keep_alive = parser.should_keep_alive()
        self._shortcut = self.cycle = shortcut  # type: ignore[assignment]
        return True

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if self._shortcut:
            self._shortcut.body.append(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._receiving = False
        self._unparsed = 0
        self._expires_at = monotonic() + IDLE_TIME if self.cycle.response_complete else math.inf
        shortcut, self._shortcut = self._shortcut, None
        if shortcut is None:
            return super().on_message_complete()
        assert self._gateway
        body = b"".join(shortcut.body)
        shortcut.body.clear()
        try:
            submission = self._gateway.submit(shortcut.caller, shortcut.headers, body, shortcut.batch)
        except Problem as problem:
            return self._finish(shortcut, _serialize(problem, shortcut.keep_alive))
        submission.written.add_done_callback(lambda _: self._answer(shortcut, submission))
        return None

    def _answer(self, shortcut: _Shortcut, submission: Submission) -> None:
        try:
            body = HttpGateway.render(submission, submission.receipts())
        except Problem as problem:
            reply = _serialize(problem, shortcut.keep_alive)
        except BaseException:
            self.transport.abort()
            raise
        else:
            date = self.server_state.default_headers[0][1]
            reply = _ACCEPTED % (date, len(body), b"" if shortcut.keep_alive else _CLOSE, body)
        self._finish(shortcut, reply)

    def _finish(self, shortcut: _Shortcut, reply: bytes) -> None:
        shortcut.response_complete = True
        if not self.transport.is_closing():
            self.transport.write(reply)
            if not shortcut.keep_alive:
                self.transport.close()
            self.on_response_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()
            if not self._receiving:
                self._expires_at = monotonic() + IDLE_TIME

    def pause_writing(self) -> None:
        self._unread_since = monotonic()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._unread_since = math.inf
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        self._refuse_and_close(Problem(400, "the request is not valid HTTP/1.1"))

    def _refuse_and_close(self, problem: Problem) -> None:
        if self.transport.is_closing():
            return
        # If an earlier request still waits for its answer, a refusal now would be taken for that.
        earlier = self.cycle is not None and not self.cycle.response_complete
        if not earlier or (not self.pipeline and (self._shortcut or getattr(self.cycle, "more_body", False))):
            self.transport.write(_serialize(problem, keep_alive=False))
        self.transport.close()


def _serialize(problem: Problem, keep_alive: bool) -> bytes:
    response = problem_response(problem)
    headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
    return b"%b%b%b\r\n%b" % (
        STATUS_LINE[problem.status],
        headers,
        b"" if keep_alive else _CLOSE,
        bytes(response.body),
    )
