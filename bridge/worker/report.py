"""Counts and logs what becomes of a lane's jobs."""

import logging

from bridge.job import Answer, Job
from bridge.policy import Action
from bridge.store.lease import Settlement
from bridge.store.turns import Turn
from bridge.tally import RouteTally

_DROPPED = "outcome dropped: the lease has ended"


class Report:
    def __init__(self, route: str | None, log: logging.Logger, tally: RouteTally) -> None:
        self.tally = tally
        self._route = route
        self._log = log

    def lapse(self, job: Job) -> None:
        self.tally.lapses += 1
        self._say(logging.WARNING, "lease ran out", job)

    def breaker(self, is_open: bool, job: Job, answer: Answer) -> None:
        change = "opened" if is_open else "closed"
        self._say(logging.WARNING, f"breaker {change}", job, reason=answer.reason or "success")

    def turn(self, turn: Turn) -> None:
        """Outcomes count only once Redis has them."""
        outcomes = self.tally.outcomes
        for settlement in turn.stored:
            outcome = settlement.outcome
            if outcome.state == "succeeded":
                outcomes["succeeded"] += 1
            elif outcome.action is not Action.PARK:
                outcomes["handed_back" if outcome.action is Action.HAND_BACK else outcome.state] += 1
                self._log_outcome(settlement)
        outcomes["succeeded"] -= turn.late
        for settlement in turn.lost:
            self._say(logging.WARNING, _DROPPED, settlement.lease.job)
        if turn.late:
            self._log.warning(_DROPPED, extra={"fields": {"route": self._route, "jobs": turn.late}})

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
        if route := self._route:
            self._log.log(level, message, extra={"fields": fields | {"route": route}})
        else:
            # A program's own formatter knows nothing of `fields`.
            cause = answer.cause if answer else None
            self._log.log(level, "%s %s", message, fields, extra={"fields": fields}, exc_info=cause)
