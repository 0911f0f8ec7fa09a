"""A job in hand: where it comes from, its lease, and its outcome until that is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import msgspec

from bridge.job import Answer, Job, read_job
from bridge.policy import Action, Outcome

#: What Redis recorded about a job while nobody had it in hand. An answer is a long job's result.
type Note = Literal["lapsed", "silent", "cancelled"] | Answer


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
    #: Quick jobs that start together end together, and leave the process idle through the next turn.
    #: With this a turn fills at most half of the places, so one half runs during the other's turn.
    in_halves: bool = False


class Lease(msgspec.Struct, gc=False):
    #: "<id> <attempt> <lapses> <claim>"; see scripts/_prelude.lua.
    key: str
    job: Job
    note: Note | None = None

    @property
    def is_new_attempt(self) -> bool:
        return self.note in (None, "lapsed")

    @property
    def lapses(self) -> int:
        return int(self.key.split(" ")[2])

    def waiting_key(self, attempts: int) -> str:
        """The job's key while it waits to be tried again, with that many attempts used."""
        return f"{self.job.id} {attempts} {self.key.split(' ', 2)[2]}w"


def read_leases(queue: str, keys: list[bytes], entries: list[bytes]) -> list[Lease]:
    leases = []
    for key, entry in zip(map(bytes.decode, keys), entries, strict=True):
        job_id, attempt, _ = key.split(" ", 2)
        leases.append(Lease(key, read_job(entry, job_id, queue, int(attempt))))
    return leases


def read_note(text: bytes) -> Note:
    return msgspec.json.decode(text, type=Answer) if text.startswith(b"{") else cast("Note", text.decode())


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
