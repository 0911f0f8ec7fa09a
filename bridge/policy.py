"""Turns an attempt's result into an outcome. No I/O."""

import enum
import random
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec

from bridge import names
from bridge.duration import DAY, named_duration
from bridge.job import Answer, Job, Result

#: A job whose lease runs out this often probably kills the process that takes it.
MAX_LAPSES = 5


class Action(enum.Enum):
    DELETE = enum.auto()
    MOVE = enum.auto()
    BURY = enum.auto()
    RETRY = enum.auto()
    #: Like a retry, but the attempt does not count.
    HAND_BACK = enum.auto()
    #: Keep the lease, and wait for a late result.
    PARK = enum.auto()


type State = Literal["succeeded", "retrying", "buried", "expired", "cancelled", "running"]


class Outcome(msgspec.Struct, frozen=True, gc=False):
    action: Action
    state: State
    delay: float = 0.0
    queue: str = ""


@dataclass(frozen=True)
class MoveTo:
    queue: str

    def __post_init__(self) -> None:
        if not names.QUEUE.fullmatch(self.queue):
            raise ValueError(f"a queue's name may have {names.QUEUE_RULE}")


@dataclass(frozen=True)
class Backoff:
    """Waits `first` before the second attempt and doubles up to `max`, with ±20% jitter."""

    first: float | str = 1.0
    max: float | str = 3600.0

    def __post_init__(self) -> None:
        for name in ("first", "max"):
            object.__setattr__(self, name, named_duration(name, getattr(self, name)))

    def delay_after(self, attempt: int) -> float:
        doubled = float(self.first) * 2.0 ** min(attempt - 1, 64)
        return min(doubled, float(self.max)) * random.uniform(0.8, 1.2)


@dataclass(frozen=True, kw_only=True)
class Policy:
    retry: bool = True
    max_attempts: int = 25
    backoff: Backoff = Backoff()
    bury: bool = True
    finished: Literal["delete"] | MoveTo = "delete"
    expired: Literal["delete", "bury"] | MoveTo = "delete"

    def __post_init__(self) -> None:
        if type(self.max_attempts) is not int or self.max_attempts < 1:
            raise ValueError("max_attempts must be a whole number, 1 or more")
        if not (isinstance(self.retry, bool) and isinstance(self.bury, bool)):
            raise TypeError("retry and bury must be True or False")
        if not isinstance(self.backoff, Backoff):
            raise TypeError('backoff must be a Backoff, such as Backoff(first="1s", max="1h")')
        if self.finished != "delete" and not isinstance(self.finished, MoveTo):
            raise ValueError('finished must be "delete" or MoveTo("queue")')
        if self.expired not in ("delete", "bury") and not isinstance(self.expired, MoveTo):
            raise ValueError('expired must be "delete", "bury" or MoveTo("queue")')

    @cached_property
    def on_success(self) -> Outcome:
        return _dispose(self.finished, "succeeded")

    def attempts_for(self, job: Job) -> int:
        return (job.max_attempts or self.max_attempts) if self.retry else 1

    def decide(self, job: Job, answer: Answer) -> Outcome:
        match answer.result:
            case Result.SUCCESS:
                return self.on_success
            case Result.EXPIRED:
                return _dispose(self.expired, "expired")
            case Result.FAILED if job.attempt < self.attempts_for(job):
                delay = max(self.backoff.delay_after(job.attempt), asked_delay(answer))
                return Outcome(Action.RETRY, "retrying", delay)
            case _:
                return _dispose("bury" if self.bury else "delete", "buried")


def asked_delay(answer: Answer) -> float:
    return min(max(answer.retry_after, 0.0), DAY)


def _dispose(how: Literal["delete", "bury"] | MoveTo, state: State) -> Outcome:
    if isinstance(how, MoveTo):
        return Outcome(Action.MOVE, state, queue=how.queue)
    return Outcome(Action.BURY if how == "bury" else Action.DELETE, state)
