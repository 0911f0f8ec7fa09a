"""A job in hand: where it comes from, its lease, and its outcome until that is stored."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from bridge.job import Answer, Job
from bridge.policy import Action, Outcome


@dataclass(frozen=True)
class Lane:
    """Where a consumer's jobs come from, and how many it may take."""

    queues: Sequence[str]
    concurrency: int
    lease: float
    #: With a route's name, `concurrency` and `rate` hold across processes.
    route: str | None = None
    rate: float | None = None
    pending_timeout: float | None = None


class Lease(msgspec.Struct, gc=False):
    #: "<id> <attempt> <lapses> <claim>"; see scripts/_prelude.lua.
    key: str
    job: Job
    #: What Redis recorded: "lapsed", "silent", "cancelled", or a late answer as JSON.
    note: bytes | None = None

    @property
    def is_new_attempt(self) -> bool:
        return self.note in (None, b"lapsed")

    @property
    def lapses(self) -> int:
        return int(self.key.split(" ")[2])


class Settlement(msgspec.Struct, gc=False):
    """An outcome on its way to Redis."""

    lease: Lease
    outcome: Outcome
    answer: Answer
    #: Whether the job was sent to the target, and that counts as an attempt.
    attempted: bool = True
    #: It went out in a turn that failed. If its lease is gone now, that turn most likely stored it.
    resent: bool = False


def hand_back(lease: Lease, delay: float = 0.0, answer: Answer = Answer(None)) -> Settlement:  # noqa: B008
    return Settlement(lease, Outcome(Action.HAND_BACK, "retrying", delay), answer, attempted=False)


def make_token(lease: Lease) -> str:
    return base64.urlsafe_b64encode(f"{lease.job.queue} {lease.key}".encode()).decode().rstrip("=")


def read_token(token: str) -> tuple[str, str]:
    """The queue and lease that a delivery's token names. Raises ValueError."""
    queue, lease = base64.urlsafe_b64decode(token + "==").decode("ascii").split(" ", 1)
    return queue, lease
