"""The headers, or gRPC metadata, that every kind of target sends."""

import hmac
import time
from binascii import b2a_base64

from bridge.config.model import Route
from bridge.errors import ConfigError
from bridge.job import Job


class Headers:
    def __init__(self, name: str, route: Route) -> None:
        self._signers = [
            hmac.new(key, digestmod="sha256") for key in route.secret.keys(f"routes.{name}.secret")
        ]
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
            signed, signatures = f"{job.id}.{timestamp}.".encode() + body, b""
            for signer in self._signers:
                mac = signer.copy()
                mac.update(signed)
                signatures += b" v1," + b2a_base64(mac.digest(), newline=False)
            headers.append(("webhook-signature", signatures[1:].decode()))
        if job.traceparent:
            headers.append(("traceparent", job.traceparent))
        if job.token:
            headers.append(("bridge-token", job.token))
        return headers
