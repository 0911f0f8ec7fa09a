"""Who is calling, and what they may submit."""

import contextlib
import hashlib
import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import quote, urlsplit

from bridge.config.fields import is_loopback
from bridge.config.model import Config
from bridge.errors import ConfigError, Problem

_NO_WAY_IN = """tokens: the gateway needs a token, since whoever can enqueue can run any job class.
Make one with `resque-bridge secret`, put it in BRIDGE_TOKEN, and add to bridge.toml:

    [tokens.app]
    token = { env = "BRIDGE_TOKEN" }
    queues = ["*"]
    classes = ["*"]

Or, on a trusted network, set `anonymous = true`."""


@dataclass(frozen=True, eq=False)
class Caller:
    #: Safe to put in a key; empty for an anonymous caller.
    name: str
    queues: Sequence[str] = ("*",)
    classes: Sequence[str] = ("*",)
    admin: bool = False

    def require_queue(self, queue: str) -> None:
        if not any(fnmatchcase(queue, pattern) for pattern in self.queues):
            raise Problem.at("/queue", f"this token may not submit to the queue {queue}", 403)

    def require_class(self, name: str) -> None:
        if not any(fnmatchcase(name, pattern) for pattern in self.classes):
            raise Problem.at("/class", f"this token may not submit the class {name}", 403)


class Auth:
    def __init__(self, config: Config, gateway: bool = True) -> None:
        """A process with no gateway has only metrics to guard, and does without tokens it cannot read."""
        if gateway and not config.tokens and not config.anonymous:
            raise ConfigError(_NO_WAY_IN)
        self._has_tokens = bool(config.tokens)
        self._anonymous = (
            Caller("", admin=not config.tokens) if config.anonymous or not config.tokens else None
        )
        self._on_loopback = is_loopback(config.http.host)
        self._callers: dict[bytes, tuple[bytes, Caller]] = {}
        for name, token in config.tokens.items():
            with contextlib.suppress(*(() if gateway else (ConfigError,))):
                digest = hashlib.sha256(token.token.reveal(f"tokens.{name}.token").encode()).digest()
                if digest[:8] in self._callers:
                    raise ConfigError(f"tokens.{name}.token: another token has the same secret")
                caller = Caller(quote(name, safe="") or "%", token.queues, token.classes, token.admin)
                self._callers[digest[:8]] = (digest, caller)

    def caller(self, authorization: bytes | None) -> Caller:
        if self._anonymous and (authorization is None or not self._has_tokens):
            return self._anonymous
        scheme, _, token = (authorization or b"").strip().partition(b" ")
        if scheme.lower() != b"bearer":
            raise Problem(401, "send a token as `Authorization: Bearer <token>`")
        # Timing can tell an attacker at most about a hash, never about the token.
        digest = hashlib.sha256(token.strip()).digest()
        known = self._callers.get(digest[:8])
        if known is None or not hmac.compare_digest(known[0], digest):
            raise Problem(401, "the token is not known")
        return known[1]

    def http_caller(self, headers: Mapping[bytes, bytes]) -> Caller:
        caller = self.caller(headers.get(b"authorization"))
        if caller is self._anonymous:
            # With no token to withhold, any web page that the user opens could submit jobs.
            if b"origin" in headers:
                refuse_other_sites(headers)
            if self._on_loopback and not _names_loopback(headers.get(b"host", b"localhost")):
                raise Problem(403, "an anonymous gateway on loopback answers only to a loopback Host")
        return caller


def refuse_other_sites(headers: Mapping[bytes, bytes]) -> None:
    origin, host = headers.get(b"origin"), headers.get(b"host", b"")
    if origin is not None and origin.lower().partition(b"://")[2] != host.lower():
        raise Problem(403, "requests from another site's web pages are refused")


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False
