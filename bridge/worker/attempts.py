"""One attempt, top to bottom: lease → deliver → result → policy → outcome."""

import asyncio
import contextlib
import logging
import time
import traceback
from collections.abc import Awaitable, Callable

import msgspec

from bridge.errors import AttemptError, UnexpectedResultError
from bridge.job import SUCCESS, Answer, Job, Result
from bridge.policy import MAX_LAPSES, Action, Outcome, Policy, asked_delay
from bridge.store.lease import Lane, Lease, Settlement, hand_back
from bridge.store.turns import Turn
from bridge.tally import RouteTally
from bridge.worker.breaker import Breaker
from bridge.worker.hooks import HookCaller, raise_if_cancelled

type Deliver = Callable[[Job], Awaitable[object]]

_EXPIRED = Answer(Result.EXPIRED, "the job expired")
_SILENT = Answer(Result.FAILED, "no heartbeat or result within pending_timeout")
_ABANDONED = Answer(Result.ABORT, f"the lease ran out {MAX_LAPSES} times", exception="Bridge::LeaseLost")


class Attempts:
    """The attempts of one lane."""

    def __init__(
        self,
        lane: Lane,
        deliver: Deliver,
        policy: Callable[[], Policy],
        hooks: HookCaller,
        log: logging.Logger,
        tally: RouteTally,
    ) -> None:
        self.breaker = Breaker()
        self.started = False
        #: The latest outcome that Redis has had.
        self.last: Settlement | None = None
        self._lane = lane
        self._deliver = deliver
        self._policy = policy
        self.hooks = hooks
        self._log = log
        self._tally = tally

    async def run(self, lease: Lease, now: float) -> Settlement:
        job, note, breaker = lease.job, lease.note, self.breaker
        self.started = True
        if note is None:
            pass
        elif note == b"cancelled":
            return Settlement(lease, Outcome(Action.DELETE, "cancelled"), Answer(None), attempted=False)
        elif note == b"lapsed":
            self._tally.lapses += 1
            self._say(logging.WARNING, "lease ran out", job)
            if lease.lapses >= MAX_LAPSES:
                return await self._settle(lease, _ABANDONED, False, Outcome(Action.BURY, "buried"))
        else:
            return await self._settle(lease, _SILENT if note == b"silent" else _late_answer(note))
        if job.expires_at is not None and job.expires_at <= now:
            return await self._settle(lease, _EXPIRED, attempted=False)

        probe = 0
        if breaker.is_open:
            if breaker.until_probe():
                return hand_back(lease)
            breaker.start_probe()
            probe = breaker.probes
        try:
            if self.hooks.any:
                await self.hooks.call("on_job_available", job)
            began = time.monotonic()
            try:
                returned = await self._deliver(job)
            except KeyboardInterrupt, SystemExit, GeneratorExit:
                raise
            except BaseException as error:
                returned = _raised(error, ours=self._lane.route is not None)
            self._tally.time_attempt(time.monotonic() - began)
        finally:
            if probe:
                breaker.end_probe(probe)

        answer = returned if type(returned) is Answer else _returned(returned)
        if answer is SUCCESS and not (breaker.failing or self.hooks.any):
            # Nearly every attempt, so it skips what cannot apply.
            return Settlement(lease, self._policy().on_success, answer)
        was_open = breaker.is_open
        breaker.record(job.id, answer.outage)
        if breaker.is_open != was_open:
            change = "closed" if was_open else "opened"
            self._say(logging.WARNING, f"breaker {change}", job, reason=answer.reason or "success")
        if was_open and answer.outage and not answer.timed_out:
            return hand_back(lease, asked_delay(answer), answer)
        if answer.result is Result.PENDING:
            if timeout := self._lane.pending_timeout:
                return Settlement(lease, Outcome(Action.PARK, "running", timeout), answer)
            answer = _unexpected("the answer was `pending`, which needs a route with pending_timeout")
        return await self._settle(lease, answer)

    async def _settle(
        self, lease: Lease, answer: Answer, attempted: bool = True, outcome: Outcome | None = None
    ) -> Settlement:
        job = lease.job
        outcome = outcome or self._policy().decide(job, answer)
        if self.hooks.any:
            # The outcome is decided: a shutdown cuts the hook short, and must not hand the job back.
            with contextlib.suppress(asyncio.CancelledError):
                await self._call_hook(job, outcome, answer)
        return Settlement(lease, outcome, answer, attempted)

    async def _call_hook(self, job: Job, outcome: Outcome, answer: Answer) -> None:
        match outcome.state:
            case "succeeded":
                await self.hooks.call("on_successful_job", job)
            case "expired":
                await self.hooks.call("on_expired_job", job)
            case "retrying":
                await self.hooks.call("on_job_requeue", job, _error(answer), outcome.delay)
            case _:
                await self.hooks.call("on_failed_job", job, _error(answer))

    def report(self, turn: Turn) -> None:
        """Counts and logs what a turn stored."""
        outcomes = self._tally.outcomes
        for settlement in turn.stored:
            outcome = settlement.outcome
            if outcome.state == "succeeded":
                outcomes["succeeded"] += 1
            elif outcome.action is not Action.PARK:
                outcomes["handed_back" if outcome.action is Action.HAND_BACK else outcome.state] += 1
                self._log_outcome(settlement)
        outcomes["succeeded"] -= turn.late
        for settlement in turn.lost:
            self._say(logging.WARNING, "outcome dropped: the lease has ended", settlement.lease.job)
        if turn.late:
            fields = {"route": self._lane.route, "jobs": turn.late}
            self._log.warning("outcome dropped: the lease has ended", extra={"fields": fields})
        if self.started and (settled := turn.stored or turn.lost):
            self.last = settled[-1]

    def _log_outcome(self, settlement: Settlement) -> None:
        job, outcome, answer = settlement.lease.job, settlement.outcome, settlement.answer
        if outcome.action is Action.RETRY:
            self._say(logging.WARNING, "job will be retried", job, answer, delay=round(outcome.delay, 3))
        elif outcome.state == "buried":
            what = "job buried" if outcome.action is Action.BURY else "job failed and was deleted"
            self._say(logging.ERROR, what, job, answer)
        elif outcome.state == "expired":
            self._say(logging.WARNING, "job expired", job, answer)

    def _say(self, level: int, message: str, job: Job, answer: Answer | None = None, **more: object) -> None:
        # Never the error's text: it comes from the worker, and often repeats the job's arguments.
        fields: dict[str, object] = {
            "queue": job.queue,
            "class": job.display_class,
            "id": job.id,
            "attempt": job.attempt,
        }
        if answer:
            fields["reason"] = answer.reason
        fields |= more
        if route := self._lane.route:
            self._log.log(level, message, extra={"fields": fields | {"route": route}})
        else:
            # A program's own formatter knows nothing of `fields`.
            cause = answer.cause if answer else None
            self._log.log(level, "%s %s", message, fields, extra={"fields": fields}, exc_info=cause)


def _returned(value: object) -> Answer:
    if value is None or value is Result.SUCCESS:
        return SUCCESS
    if isinstance(value, Result):
        return Answer(value, f"the callback returned Result.{value.name}")
    return _unexpected(f"the callback returned a {type(value).__name__}; return None or a Result")


def _unexpected(reason: str) -> Answer:
    return Answer(None, reason, cause=UnexpectedResultError(reason))


def _raised(error: BaseException, ours: bool) -> Answer:
    """`ours`: it came from a route's target. That says nothing against the job, so it never aborts."""
    raise_if_cancelled()
    name = type(error).__name__
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return Answer(
        Result.FAILED if ours or isinstance(error, RuntimeError) else Result.ABORT,
        reason=f"the {'delivery' if ours else 'callback'} raised {name}",
        error=_message(error),
        exception=name,
        backtrace=[f"{frame.filename}:{frame.lineno}:in `{frame.name}'" for frame in frames],
        cause=error,
    )


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "its message cannot be printed"


def _late_answer(note: bytes) -> Answer:
    return msgspec.json.decode(note, type=Answer)


def _error(answer: Answer) -> BaseException:
    kind = UnexpectedResultError if answer.result is None else AttemptError
    return answer.cause if isinstance(answer.cause, BaseException) else kind(answer.message)
