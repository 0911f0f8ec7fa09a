"""HTTP written and read by hand, for what a client library would not send."""

import json
import socket
from dataclasses import dataclass
from http.client import parse_headers

from tests.gateway.sites import token


def request(body=b"", path="/v1/jobs", method="POST", version="1.1", chunked=False, **headers):
    """A header's name is written with _ for -, and None leaves it out."""
    framing = {"transfer_encoding": "chunked"} if chunked else {"content_length": len(body)}
    fields = {"host": "localhost", "authorization": f"Bearer {token('app')}"} | framing | headers
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items() if value is not None]
    if chunked:
        body = b"".join(map(chunk, filter(None, (body[:5], body[5:])))) + b"0\r\n\r\n"
    return f"{method} {path} HTTP/{version}\r\n{''.join(lines)}\r\n".encode() + body


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@dataclass
class Answer:
    status: int
    headers: dict
    body: object


class Wire:
    def __init__(self, address):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self._file = self.socket.makefile("rb")

    def answer(self):
        status = int(self._file.readline().split()[1])
        headers = dict(parse_headers(self._file))
        return Answer(
            status, headers, json.loads(self._file.read(int(headers.get("content-length", 0))) or "null")
        )

    def ask(self, data):
        self.send(data)
        return self.answer()

    def ended(self):
        """Waits for the other side to close, or to send more."""
        try:
            return not self._file.read(1)
        except ConnectionResetError:
            return True

    def close(self):
        self._file.close()
        self.socket.close()
