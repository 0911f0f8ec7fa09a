from dataclasses import dataclass, field
from os import PathLike
from typing import Protocol
from urllib.parse import urlsplit

from ..errors import BridgeError
from ..job import JobStatus, KeyedJob, Receipt
from ..outcome import Outcome


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files: a private certificate authority, and a client certificate with its key."""

    ca: str | PathLike[str] | None = None
    cert: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None


@dataclass(frozen=True)
class Connection:
    url: str
    token: str | None = field(repr=False)
    tls: Tls | None
    timeout: float

    def __post_init__(self) -> None:
        url = urlsplit(self.url)
        if url.scheme not in ("http", "https", "grpc", "grpcs") or not url.hostname:
            raise ValueError("the bridge's URL must start with http://, https://, grpc:// or grpcs://")
        if self.tls and not url.scheme.endswith("s"):
            raise ValueError("tls needs an https:// or grpcs:// URL")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("the token must be printable ASCII, with no newline")

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}


class Transport(Protocol):
    """Each method makes one request, and raises a BridgeError if it is refused or lost."""

    async def enqueue(self, jobs: list[KeyedJob], *, partial: bool) -> list[Receipt | BridgeError]: ...
    async def get_job(self, id: str, wait: float) -> JobStatus: ...
    async def cancel(self, id: str) -> JobStatus: ...
    async def heartbeat(self, token: str) -> None: ...
    async def report(self, token: str, outcome: Outcome) -> None: ...
    async def close(self) -> None: ...
