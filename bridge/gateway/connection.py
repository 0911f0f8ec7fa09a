"""One HTTP connection: uvicorn's protocol, with the limits on size and time that it lacks."""

import math
from time import monotonic
from typing import Any, NoReturn

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from bridge.errors import Problem
from bridge.gateway.limits import BODY_TIME, HEAD_BYTES, HEAD_TIME
from bridge.gateway.web import problem_response

#: Longer than load balancers keep an idle connection (commonly 60 s), so that they close first.
IDLE_TIME = 95.0
MOST_PIPELINED = 128

CLOSE = b"connection: close\r\n"
_HEAD_TOO_LARGE = Problem(431, f"the request line and headers may have at most {HEAD_BYTES:,} bytes")
_NOT_HTTP = Problem(400, "the request is not valid HTTP/1.1")
_TOO_SLOW = Problem(408, "the request was sent too slowly")
_TOO_MANY = Problem(429, f"at most {MOST_PIPELINED} pipelined requests may wait on one connection")


class Connection(HttpToolsProtocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._expires_at = monotonic() + IDLE_TIME
        self._unread_since = math.inf
        self._receiving = False
        self._in_body = False
        self._head_bytes = 0
        #: Bytes since the last piece of a body: the parser holds an endless header without telling us.
        self._unparsed = 0
        #: What the request's `keep_alive` becomes once its body is in.
        self._keep_alive = True
        #: The cycle being answered; `cycle` is the one being read.
        self._running: RequestResponseCycle | None = None
        self._head_without_upgrade = b""
        #: Ends the connection, once the requests before it have their answers.
        self._refusal: Problem | None = None

    def enforce_time_limits(self, now: float) -> None:
        if now > self._unread_since + BODY_TIME:
            self.transport.abort()
        elif now > self._expires_at and not self.pipeline:
            if self.transport.is_closing():
                self.transport.abort()
            elif self._receiving:
                self._refuse_and_close(_TOO_SLOW)
            else:
                self.transport.close()

    def data_received(self, data: bytes | memoryview) -> None:
        while not self._refusal:
            self._unparsed += len(data)
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                # The parser skips the body of a request that offers an upgrade, as Java's client and
                # `curl --http2` do. We decline the offer by reading the request again without it.
                data = self._head_without_upgrade + data[upgrade.args[0] :]
                self._head_without_upgrade = b""
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                self._refuse_and_close(_NOT_HTTP)
            else:
                if self._unparsed > 2 * HEAD_BYTES:
                    self._refuse_and_close(_HEAD_TOO_LARGE)
                return

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has only finished sending still gets its answer. TLS cannot stay half open."""
        cycle = self.cycle
        if self._receiving or cycle is None or cycle.response_complete or self.scheme == "https":
            return False
        cycle.keep_alive = False
        return not cycle.response_started

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # uvicorn tells only the last of several pipelined requests.
        if self._running:
            self._running.disconnected = True
            self._running.message_event.set()

    def shutdown(self) -> None:
        self._keep_alive = False
        super().shutdown()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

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
            self._stop_parsing(_HEAD_TOO_LARGE)
        self._take()

    def _take(self) -> None:
        """Starts on the request whose head has come."""
        if len(self.pipeline) >= MOST_PIPELINED:
            self._stop_parsing(_TOO_MANY)
        elif self.parser.should_upgrade():
            self._drop_upgrade()
        else:
            self._take_asgi()
            self._in_body = True

    def _stop_parsing(self, problem: Problem) -> NoReturn:
        self._refuse_and_close(problem)
        raise httptools.HttpParserError(problem.detail)

    def _drop_upgrade(self) -> None:
        method, version = self.parser.get_method(), self.parser.get_http_version()
        if method == b"CONNECT":
            self._stop_parsing(_NOT_HTTP)
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self._head_without_upgrade = b"%b %b HTTP/%b\r\n%b\r\n" % (
            method,
            self.url,
            version.encode(),
            headers,
        )

    def _take_asgi(self) -> None:
        url, headers = self.url, self.headers
        super().on_message_begin()
        self.url = url
        self.headers += headers
        self.expect_100_continue = self.parser.get_http_version() == "1.1" and any(
            name == b"expect" and value.lower() == b"100-continue" for name, value in headers
        )
        super().on_headers_complete()
        # A chunked body's trailers come as headers too, and must not join the request's.
        self.headers = []
        # A refusal may go out before the body is in. A client that waits to be asked will then never
        # send it, so we close. Any other is still sending, and closing would cost it the answer.
        self._keep_alive, self.cycle.keep_alive = self.cycle.keep_alive, not self.expect_100_continue

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._head_without_upgrade:
            return
        self._receiving = self._in_body = False
        self._unparsed = 0
        self._expires_at = math.inf
        self._complete()

    def _complete(self) -> None:
        self.cycle.keep_alive = self._keep_alive
        super().on_message_complete()
        if self.cycle.response_complete:
            self._expires_at = monotonic() + IDLE_TIME
            if not self._keep_alive:
                self.transport.close()

    def on_response_complete(self) -> None:
        self._running = None
        if self.pipeline and not self.transport.is_closing():
            if self._receiving:
                # It was we who had stopped reading.
                self._expires_at = monotonic() + BODY_TIME
            super().on_response_complete()
            return
        self.pipeline.clear()
        if self._refusal:
            self._close_with(self._refusal)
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

    def _refuse_and_close(self, problem: Problem) -> None:
        """Refuses the request being read, after answering those before it."""
        if self._refusal:
            return
        self._refusal = problem
        self._receiving = False
        self._expires_at = math.inf
        if self._in_body and self.pipeline:
            self.pipeline.popleft()
        elif self._in_body or self.cycle is None or self.cycle.response_complete:
            if self._in_body:
                self.cycle.disconnected = True
                if self.cycle.response_started:
                    self.transport.close()
            self._close_with(problem)

    def _close_with(self, problem: Problem) -> None:
        self._expires_at = monotonic() + BODY_TIME
        if not self.transport.is_closing():
            self.transport.write(self._serialize(problem, keep_alive=False))
            self.transport.close()

    def _serialize(self, problem: Problem, keep_alive: bool) -> bytes:
        response = problem_response(problem)
        headers = self.server_state.default_headers + response.raw_headers
        return b"%b%b%b\r\n%b" % (
            STATUS_LINE[problem.status],
            b"".join(b"%b: %b\r\n" % header for header in headers),
            b"" if keep_alive else CLOSE,
            bytes(response.body),
        )
