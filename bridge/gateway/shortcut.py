"""A short cut past ASGI for ordinary submissions, whose task and messages cost more than the job itself.

Anything else (chunks, Expect, pipelining, a refused token) takes uvicorn's own path to the same three
steps of HttpGateway.
"""

import asyncio
from typing import Any, ClassVar

from bridge.errors import Problem
from bridge.gateway.auth import Caller
from bridge.gateway.connection import CLOSE, Connection
from bridge.gateway.http import BATCH, SINGLE, HttpGateway
from bridge.gateway.submission import Submission
from bridge.gateway.web import UNEXPECTED

_IS_BATCH = {SINGLE.encode(): False, BATCH.encode(): True}
_ACCEPTED = (
    b"HTTP/1.1 202 Accepted\r\ndate: %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b"
)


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


class GatewayConnection(Connection):
    def __init__(self, gateway: HttpGateway, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._gateway = gateway
        self._shortcut: _Shortcut | None = None

    def _take(self) -> None:
        if (batch := _IS_BATCH.get(self.url)) is not None and self._take_shortcut(batch):
            self._in_body = True
        else:
            super()._take()

    def _take_shortcut(self, batch: bool) -> bool:
        headers, parser = dict(self.headers), self.parser
        if not (
            (self.cycle is None or self.cycle.response_complete)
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
        if self._shortcut:
            self._unparsed = 0
            self._shortcut.body.append(body)
        else:
            super().on_body(body)

    def _complete(self) -> None:
        shortcut, self._shortcut = self._shortcut, None
        if shortcut is None:
            super()._complete()
            return
        body = b"".join(shortcut.body)
        shortcut.body.clear()
        try:
            submission = self._gateway.submit(shortcut.caller, shortcut.headers, body, shortcut.batch)
        except Exception as error:
            self._fail(shortcut, error)
        else:
            submission.written.add_done_callback(lambda _: self._answer(shortcut, submission))

    def _answer(self, shortcut: _Shortcut, submission: Submission) -> None:
        try:
            body = HttpGateway.render(submission, submission.receipts())
        except Exception as error:
            self._fail(shortcut, error)
        else:
            date = self.server_state.default_headers[0][1]
            self._finish(shortcut, _ACCEPTED % (date, len(body), b"" if shortcut.keep_alive else CLOSE, body))

    def _fail(self, shortcut: _Shortcut, error: Exception) -> None:
        if not isinstance(error, Problem):
            self.logger.error("a submission failed", exc_info=error)
            error = UNEXPECTED
        self._finish(shortcut, self._serialize(error, shortcut.keep_alive))

    def _finish(self, shortcut: _Shortcut, reply: bytes) -> None:
        shortcut.response_complete = True
        if not self.transport.is_closing():
            self.transport.write(reply)
            if not shortcut.keep_alive:
                self.transport.close()
            self.on_response_complete()
