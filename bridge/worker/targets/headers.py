"""The headers, or gRPC metadata, that every kind of target sends."""

import time
from binascii import b2a_base64
from hashlib import sha256
from typing import TYPE_CHECKING

from bridge.config.model import Route
from bridge.errors import ConfigError
from bridge.job import Job

if TYPE_CHECKING:
    from _hashlib import HASH


class Headers:
    def __init__(self, name: str, route: Route) -> None:
        self._signers = [_hmac_states(key) for key in route.secret.keys(f"routes.{name}.secret")]
        #: The route's own, the same for every job.
        self.fixed: list[tuple[str, str]] = []
        for header, secret in route.headers.items():
            key = f"routes.{name}.headers.{header}"
            value = secret.reveal(key)
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"{key}: must be one line of printable ASCII")
            self.fixed.append((header.lower(), value))

    def of(self, job: Job, body: bytes) -> list[tuple[str, str]]:
        """Signs `body` as Standard Webhooks does."""
        timestamp = str(int(time.time()))
        headers = [("webhook-id", job.id), ("webhook-timestamp", timestamp)]
        if self._signers:
            head, signatures = f"{job.id}.{timestamp}.".encode(), ""
            for inner, outer in self._signers:
                inner, outer = inner.copy(), outer.copy()
                inner.update(head)
                inner.update(body)
                outer.update(inner.digest())
                signatures += f"v1,{b2a_base64(outer.digest())[:-1].decode()} "
            headers.append(("webhook-signature", signatures[:-1]))
        if job.traceparent:
            headers.append(("traceparent", job.traceparent))
        if job.token:
            headers.append(("bridge-token", job.token))
        return headers


def _hmac_states(key: bytes) -> tuple[HASH, HASH]:
    """HMAC's inner and outer hash (RFC 2104), ready to copy. The hmac module copies six for each message."""
    block = (sha256(key).digest() if len(key) > 64 else key).ljust(64, b"\0")
    return sha256(bytes(byte ^ 0x36 for byte in block)), sha256(bytes(byte ^ 0x5C for byte in block))
