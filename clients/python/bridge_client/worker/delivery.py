from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Delivery:
    """One attempt at a job."""

    id: str
    """The same on every attempt."""
    queue: str
    attempt: int
    """From 1."""
    class_name: str = ""
    """For Active Job, the job's own class. Empty for a raw entry."""
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Active Job's keyword arguments."""
    raw: bytes | None = None
    """The entry's bytes, if it is not a Resque job."""
    token: str | None = field(default=None, repr=False)
    """For the client's `heartbeat`, `complete` and `fail`. Only on routes with `pending_timeout`."""
    traceparent: str | None = None
