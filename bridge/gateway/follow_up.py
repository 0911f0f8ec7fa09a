"""Calls about a job that is already in: look-up, cancelling, and a long job's heartbeat and result."""

from bridge import names
from bridge.errors import REDIS_IS_AWAY, Problem, RedisUnavailableError
from bridge.gateway.auth import Caller
from bridge.gateway.options import duration_field
from bridge.job import Answer, Result
from bridge.store.ticket import Ticket
from bridge.store.tracking import JobStatus, Tracking
from bridge.store.upkeep import Upkeep

MAX_WAIT = 60.0


class FollowUp:
    def __init__(self, upkeep: Upkeep) -> None:
        self.tracking = Tracking(upkeep.store, upkeep.news)

    async def look_up(self, caller: Caller, job_id: str, wait: object) -> JobStatus:
        seconds = duration_field(wait or 0, "wait", zero=True)
        if seconds > MAX_WAIT:
            raise Problem(422, f"`wait` may be at most {MAX_WAIT:g} s")
        status = await self.tracking.look_up(_checked(job_id), _owner(caller), seconds)
        if status is None:
            raise Problem(404, "this token has no such job; only jobs sent with `track` can be looked up")
        return status

    async def cancel(self, caller: Caller, job_id: str) -> JobStatus:
        status = await self.tracking.cancel(_checked(job_id), _owner(caller))
        if status is None:
            raise Problem(404, "this token has no such job; only delayed or tracked jobs can be cancelled")
        if status.state == "queued":
            raise Problem(409, f"it is too late to cancel the job: no route takes {status.queue} any more")
        if status.state != "cancelled":
            raise Problem(409, f"it is too late to cancel the job: its state is {status.state}")
        return status

    async def heartbeat(self, token: str) -> None:
        await self._record(token, None)

    async def report(self, token: str, answer: Answer) -> None:
        if answer.result in (None, Result.PENDING):
            raise Problem.at("/result", "`result` must be success, failed, abort or expired")
        await self._record(token, answer)

    async def _record(self, token: str, answer: Answer | None) -> None:
        ticket = Ticket.read(token)
        try:
            recorded = ticket and await self.tracking.report(ticket, answer)
        except RedisUnavailableError:
            raise Problem(503, REDIS_IS_AWAY) from None
        if not recorded:
            raise Problem(410, "this attempt is over, or the token is not one of ours")


def _owner(caller: Caller) -> str | None:
    return None if caller.admin else caller.name


def _checked(job_id: str) -> str:
    if not names.JOB_ID.fullmatch(job_id := job_id.lower()):
        raise Problem(404, "that is not a job's id")
    return job_id
