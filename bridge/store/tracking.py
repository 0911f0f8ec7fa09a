"""One job at a time: look-up, cancelling, and long jobs' heartbeats and results."""

import time

import msgspec

from bridge.alarm import Alarm
from bridge.job import Answer
from bridge.store.news import News
from bridge.store.script import Script
from bridge.store.store import Store
from bridge.store.ticket import Ticket

_LOOK_UP = Script("look_up")
_REPORT = Script("report")
_ENDED = ("succeeded", "buried", "expired", "cancelled")


class JobStatus(msgspec.Struct):
    id: str
    queue: str
    state: str
    attempts: int
    error: str | None
    #: JSON.
    output: msgspec.Raw | None


class Tracking:
    """`owner` is a token's name, or None to reach every token's jobs."""

    def __init__(self, store: Store, news: News) -> None:
        self._store = store
        self._news = news
        self._waiters: set[Alarm] = set()
        self._closing = False

    async def look_up(self, job_id: str, owner: str | None, wait: float = 0.0) -> JobStatus | None:
        deadline = time.monotonic() + wait
        alarm = Alarm()
        self._waiters.add(alarm)
        try:
            with self._news.listening("job", job_id, alarm.ring):
                while True:
                    left = 0.0 if self._closing else deadline - time.monotonic()
                    status = await self._run(job_id, owner, watch=left > 0)
                    if status is None or status.state in _ENDED or left <= 0:
                        return status
                    await alarm.sleep(min(left, 5.0))
        finally:
            self._waiters.discard(alarm)

    def stop_waiting(self) -> None:
        """Answers waiting look-ups now, so that they do not hold up a shutdown."""
        self._closing = True
        for alarm in self._waiters:
            alarm.ring()

    async def cancel(self, job_id: str, owner: str | None) -> JobStatus | None:
        """The job afterwards: its state is "cancelled" unless it was too late."""
        return await self._run(job_id, owner, cancel=True)

    async def _run(
        self, job_id: str, owner: str | None, watch: bool = False, cancel: bool = False
    ) -> JobStatus | None:
        params: dict[str, object] = {"id": job_id, "watch": watch, "cancel": cancel}
        if owner is not None:
            params["owner"] = owner
        if cancel:
            params["routed"] = dict.fromkeys(self._store.routed_queues, True)
        reply = await self._store.run(_LOOK_UP, params, confirm=cancel)
        if reply is None:
            return None
        queue, state, attempts, error, output = reply
        return JobStatus(
            job_id,
            queue.decode(),
            state.decode(),
            int(attempts or 0),
            error and error.decode(),
            output and msgspec.Raw(output),
        )

    async def report(self, ticket: Ticket, answer: Answer | None) -> bool:
        """Records a long job's result, or with None its heartbeat. False if that attempt is over."""
        params = ticket._asdict() | ({"answer": msgspec.json.encode(answer).decode()} if answer else {})
        return bool(await self._store.run(_REPORT, params, confirm=True))
