"""The shape and defaults of bridge.toml."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, field

from bridge.config.fields import Address, Duration, File, Rate, Secret, SigningSecrets, Target
from bridge.policy import Backoff, MoveTo, Policy

type Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
type FailureBackend = Literal["redis", "multi_queue"]


class Table(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class ClientTLS(Table):
    ca: File | None = None
    cert: File | None = None
    key: File | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("`cert` and `key` go together")


class RedisTLS(ClientTLS):
    verify: bool = True


class ServerTLS(Table):
    cert: File
    key: File
    client_ca: File | None = None


class Token(Table):
    token: Secret
    queues: list[str]
    classes: list[str]
    admin: bool = False


class Schema:
    """A JSON Schema: a file, or an inline table."""

    def __init__(self, source: File | dict[str, Any], folder: Path) -> None:
        self.source = source
        self.folder = folder

    @classmethod
    def parse(cls, value: object, folder: Path) -> Self:
        return cls(value if isinstance(value, dict) else File.parse(value, folder), folder)


class JobClass(Table):
    queue: str | None = None
    schema: Schema | None = None
    active_job: bool = False


class BackoffTable(Table):
    first: Duration = Duration(Backoff.first)
    max: Duration = Duration(Backoff.max)


class Destination(Table):
    queue: str


class Route(Table):
    target: Target
    #: Filled with the route's name when the file gives none.
    queues: Annotated[list[str], Meta(min_length=1)] = []
    secret: SigningSecrets = SigningSecrets()
    headers: dict[str, Secret] = {}
    concurrency: Count = 16
    timeout: Duration = Duration(600)
    lease: Duration = Duration(15)
    retry: bool = Policy.retry
    max_attempts: Count = Policy.max_attempts
    backoff: BackoffTable = field(default_factory=BackoffTable)
    abort_on: list[Annotated[int, Meta(ge=300, le=599)]] = field(default_factory=lambda: [410, 413, 422])
    bury: bool = Policy.bury
    finished: Literal["delete"] | Destination = "delete"
    expired: Literal["delete", "bury"] | Destination = "delete"
    rate: Rate | None = None
    tls: ClientTLS | None = None
    pending_timeout: Duration | None = None

    @property
    def policy(self) -> Policy:
        return Policy(
            retry=self.retry,
            max_attempts=self.max_attempts,
            backoff=Backoff(self.backoff.first, self.backoff.max),
            bury=self.bury,
            finished=MoveTo(self.finished.queue) if isinstance(self.finished, Destination) else self.finished,
            expired=MoveTo(self.expired.queue) if isinstance(self.expired, Destination) else self.expired,
        )


class Config(Table):
    redis: Secret = Secret("redis://127.0.0.1:6379/0")
    namespace: str = "resque"
    http: Address = Address("127.0.0.1", 8080)
    #: None for `grpc = false`.
    grpc: Address | None = Address("127.0.0.1", 50051)
    anonymous: bool = False
    shutdown_grace: Duration = Duration(25)
    raw_queues: list[str] = []
    idempotency_window: Duration = Duration(86_400)
    max_job_bytes: Annotated[int, Meta(ge=1, le=256 << 20)] = 1 << 20
    max_queue_length: Count | None = None
    replicas: Annotated[int, Meta(ge=0, le=100)] | None = None
    redis_tls: RedisTLS | None = None
    tls: ServerTLS | None = None
    failure_backend: FailureBackend = "redis"
    delayed: Literal["bridge", "resque-scheduler"] = "bridge"
    processor: str | None = None
    tokens: dict[str, Token] = {}
    classes: dict[str, JobClass] = {}
    routes: dict[str, Route] = {}

    @property
    def route_of_queue(self) -> dict[str, str]:
        return {queue: name for name, route in self.routes.items() for queue in route.queues}

    @property
    def named_queues(self) -> frozenset[str]:
        defaults = [job_class.queue for job_class in self.classes.values() if job_class.queue]
        return frozenset([*self.route_of_queue, *self.raw_queues, *defaults])

    def class_pattern(self, name: str) -> str | None:
        """The key of `classes` that applies: the name itself, else the first glob that matches."""
        if name in self.classes:
            return name
        return next((pattern for pattern in self.classes if fnmatchcase(name, pattern)), None)
