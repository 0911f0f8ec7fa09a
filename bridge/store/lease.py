"""A job in hand: where it comes from, its lease, and its outcome until that is stored."""

import base64
import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec

from bridge import names
from bridge.job import Answer, Job
from bridge.policy import Action, Outcome

_TICKET = re.compile(rf"({names.QUEUE.pattern}) ({names.QUEUE.pattern}) ([0-9]{{1,12}}) ([ -~]{{1,200}})")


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


class Ticket(NamedTuple):
    """What a delivery's token says: all that a gateway needs, even one that does not know the route yet."""

    route: str
    queue: str
    #: `pending_timeout`, in milliseconds.
    timeout: str
    lease: str

    @property
    def token(self) -> str:
        return base64.urlsafe_b64encode(" ".join(self).encode()).decode().rstrip("=")

    @classmethod
    def read(cls, token: str) -> Self | None:
        with contextlib.suppress(ValueError):
            if match := _TICKET.fullmatch(base64.urlsafe_b64decode(token + "==").decode()):
                return cls(*match.groups())
        return None
