"""Standard Webhooks signatures, over bytes, since a raw entry need not be text."""

import base64
import hmac
import re
import time
from collections.abc import Mapping

TOLERANCE_SECONDS = 300


def decode_secret(secret: str) -> bytes:
    if not (match := re.fullmatch(r"(?:whsec_)?([A-Za-z0-9+/]{2,})=*", secret)):
        raise ValueError("a secret is whsec_ and base64; make one with `resque-bridge secret`")
    return base64.b64decode(match[1] + "==")


def signature_fault(keys: list[bytes], headers: Mapping[str, str], body: bytes) -> str | None:
    """Why the request is not to be trusted, if it isn't."""
    id, timestamp, signatures = (headers.get(f"webhook-{name}") for name in ("id", "timestamp", "signature"))
    if not (id and timestamp and signatures):
        return "the request is not signed; set `secret` on the route"
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > TOLERANCE_SECONDS:
        return "the signature's time is more than 5 minutes off; check both clocks"
    signed = f"{id}.{timestamp}.".encode() + body
    for key in keys:
        expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
        if any(hmac.compare_digest(expected, offered) for offered in signatures.encode().split()):
            return None
    return "the signature does not match; the route and the worker need the same secret"
