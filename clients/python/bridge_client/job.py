import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypedDict, Unpack

from . import strict_json
from .errors import invalid

type Duration = float | timedelta
type JobState = Literal[
    "scheduled", "queued", "running", "retrying", "succeeded", "buried", "expired", "cancelled"
]


class JobOptions(TypedDict, total=False):
    """The HTTP API's fields. A plain number is seconds, and None means absent."""

    queue: str | None
    kwargs: Mapping[str, Any] | None
    delay: Duration | None
    run_at: datetime | None
    ttl: Duration | None
    expires_at: datetime | None
    max_attempts: int | None
    track: bool | None
    idempotency_key: str | None
    idempotency_window: Duration | None
    traceparent: str | None


class Job:
    """A job, checked and encoded at once so that it cannot spoil the batch that it joins."""

    def __init__(self, class_name: str, args: Sequence[Any] = (), **options: Unpack[JobOptions]) -> None:
        if unknown := options.keys() - _OPTIONS.keys():
            raise invalid(f"/{min(unknown)}", f"is not an option; there are {', '.join(_OPTIONS)}")
        if isinstance(args, str | bytes) or not isinstance(args, Sequence):
            raise invalid("/args", "must be a list or a tuple")
        self.class_name = _text(class_name, "/class")
        self.args_json = strict_json.encode(list(args), "/args")
        self.options = {
            name: _OPTIONS[name](value, f"/{name}") for name, value in options.items() if value is not None
        }
        self.kwargs_json: bytes = self.options.pop("kwargs", b"")


class KeyedJob:
    """A job with an idempotency key: its own, or one made up for this call and its retries."""

    def __init__(self, job: Job, window: float) -> None:
        self.job = job
        self.made_up = "idempotency_key" not in job.options
        key = {"idempotency_key": secrets.token_urlsafe(16), "idempotency_window": timedelta(seconds=window)}
        self.options: dict[str, Any] = key | job.options if self.made_up else job.options
        characters = len(job.class_name) + sum(len(v) for v in self.options.values() if isinstance(v, str))
        # At least its size in any encoding: an escaped character takes 12 bytes, all else under 500.
        self.size = len(job.args_json) + len(job.kwargs_json) + 12 * characters + 500

    def for_caller(self, receipt: Receipt) -> Receipt:
        # A made-up key repeats only in our own retry, which is no duplicate to the caller.
        return Receipt(receipt.id, receipt.queue, receipt.duplicate and not self.made_up)


@dataclass(frozen=True, slots=True)
class Receipt:
    id: str
    queue: str
    duplicate: bool


@dataclass(frozen=True, slots=True)
class JobStatus:
    id: str
    queue: str
    state: JobState
    attempts: int
    error: str | None
    output: Any

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "buried", "expired", "cancelled")


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def _text(value: object, pointer: str) -> str:
    # Protobuf reads an empty string as absent.
    if not isinstance(value, str) or not value:
        raise invalid(pointer, "must be a string, and not empty")
    strict_json.encode(value, pointer)
    return value


def _duration(value: object, pointer: str) -> timedelta:
    if not isinstance(value, int | float | timedelta) or not 0 <= seconds(value) < 1e11:
        raise invalid(pointer, "must be a timedelta or a number of seconds, and not negative")
    return timedelta(seconds=seconds(value))


def _time(value: object, pointer: str) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise invalid(pointer, "must be a datetime with a time zone")
    return value.astimezone(UTC)


def _count(value: object, pointer: str) -> int:
    if type(value) is not int or not 0 <= value < 2**32:
        raise invalid(pointer, "must be a count")
    return value


def _flag(value: object, pointer: str) -> bool:
    if not isinstance(value, bool):
        raise invalid(pointer, "must be True or False")
    return value


def _object(value: object, pointer: str) -> bytes:
    if not isinstance(value, Mapping):
        raise invalid(pointer, "must be a dict")
    return strict_json.encode(dict(value), pointer)


_OPTIONS: dict[str, Callable[[object, str], Any]] = {
    "queue": _text,
    "kwargs": _object,
    "delay": _duration,
    "run_at": _time,
    "ttl": _duration,
    "expires_at": _time,
    "max_attempts": _count,
    "track": _flag,
    "idempotency_key": _text,
    "idempotency_window": _duration,
    "traceparent": _text,
}
