"""One attempt, top to bottom: lease → deliver → result → policy → outcome."""

import asyncio
import contextlib
import time
import traceback
from collections.abc import Awaitable, Callable

from bridge.errors import AttemptError, UnexpectedResultError
from bridge.job import SUCCESS, Answer, Job, Result
from bridge.policy import MAX_LAPSES, Action, Outcome, Policy, asked_delay
from bridge.store.lease import Lane, Lease, Settlement, hand_back
from bridge.worker.breaker import Breaker
from bridge.worker.hooks import HookCaller, raise_if_cancelled
from bridge.worker.report import Report

type Deliver = Callable[[Job], Awaitable[object]]

_EXPIRED = Answer(Result.EXPIRED, "the job expired")
_SILENT = Answer(Result.FAILED, "no heartbeat or result within pending_timeout")
_ABANDONED = Answer(Result.ABORT, f"the lease ran out {MAX_LAPSES} times", exception="Bridge::LeaseLost")


class Attempts:
    """The attempts of one lane."""

    def __init__(
        self, lane: Lane, deliver: Deliver, policy: Callable[[], Policy], hooks: HookCaller, report: Report
    ) -> None:
        self.breaker = Breaker()
        self.started = False
        self.hooks = hooks
        self.report = report
        self._lane = lane
        self._deliver = deliver
        self._policy = policy

    async def run(self, lease: Lease, now: float) -> Settlement:
        job, note, breaker = lease.job, lease.note, self.breaker
        self.started = True
        if note is None:
            pass
        elif note == "cancelled":
            return Settlement(lease, Outcome(Action.DELETE, "cancelled"), Answer(None), attempted=False)
        elif note == "lapsed":
            self.report.lapse(job)
            if lease.lapses >= MAX_LAPSES:
                return await self._settle(lease, _ABANDONED, False, Outcome(Action.BURY, "buried"))
        else:
            return await self._settle(lease, note if isinstance(note, Answer) else _SILENT)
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
            self.report.tally.time_attempt(time.monotonic() - began)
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
            self.report.breaker(breaker.is_open, job, answer)
        # Attempts in flight when it opened are spared as probes are, unless that repeats a run-once job.
        spared = probe or not (answer.may_have_run and self._policy().attempts_for(job) == 1)
        if was_open and spared and answer.outage and not answer.timed_out:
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


def _error(answer: Answer) -> BaseException:
    kind = UnexpectedResultError if answer.result is None else AttemptError
    return answer.cause if isinstance(answer.cause, BaseException) else kind(answer.message)
