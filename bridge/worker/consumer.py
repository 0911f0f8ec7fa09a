"""Keeps a lane's places filled: takes turns with Redis, runs attempts, and sleeps until there is work."""

import asyncio
import math
import time
from dataclasses import replace

from bridge.alarm import Alarm
from bridge.errors import RedisUnavailableError
from bridge.store.lease import Lane, Lease, Settlement, hand_back
from bridge.store.news import News, watch_queue
from bridge.store.store import Store
from bridge.store.turns import TURN_JOBS, Turn, Turns
from bridge.worker.attempts import Attempts

#: A lane takes no more jobs while it holds this much, whatever its concurrency.
_BYTES_IN_HAND = 64 << 20
_LONGEST_SLEEP = 5.0
_PAUSED_SLEEP = 1.0
_PAUSE_AFTER_ERROR = 0.2
#: After a fault, how long others get to renew their leases before we take their jobs.
_TIME_TO_RENEW = 3.0
#: How long outcomes get to reach Redis once the attempts have been cut off.
_LAST_CHANCE = 3.0


class Consumer:
    def __init__(self, store: Store, news: News, lane: Lane, attempts: Attempts) -> None:
        #: The order in which the next turn tries the queues.
        self._order = list(lane.queues)
        self._turns = Turns(store, replace(lane, queues=self._order))
        self.worker = self._turns.worker
        #: The last turn's error, if it had one.
        self.error: RedisUnavailableError | None = None
        #: The latest outcome that Redis has had.
        self.last: Settlement | None = None
        self._store = store
        self._news = news
        self._lane = lane
        self._attempts = attempts
        self._alarm = Alarm()
        self._running: dict[str, Lease] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._bytes = 0
        self._wanted: list[asyncio.Event] = []
        self._watchers: list[asyncio.Task[None]] = []
        self._stopping = False
        self._cut_off_at = math.inf
        self._renew_at = 0.0
        self._patient_until = 0.0
        self._breaker_shown = False
        self._idle = False

    def stop(self, grace: float) -> None:
        """Takes no more jobs. Attempts still running after `grace` seconds are handed back."""
        self._stopping = True
        self._cut_off_at = min(self._cut_off_at, time.monotonic() + grace)
        self._alarm.ring()

    async def run(self, one_job_within: float | None = None, grace: float = 0.0) -> None:
        """Runs until stopped, or for one job. If cancelled, it stops with `grace` first."""
        # A turn cut in half would leave its jobs to wait out their leases.
        task = asyncio.create_task(self._run(one_job_within))
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            self.stop(grace)
            await task
            raise

    async def _run(self, one_job_within: float | None) -> None:
        try:
            with self._news.listening("route", self._lane.route, self._alarm.ring):
                await self._loop(one_job_within)
        finally:
            self._turns.close()
            for task in (*self._watchers, *self._tasks.values()):
                task.cancel()
            await asyncio.gather(*self._watchers, return_exceptions=True)

    async def _loop(self, one_job_within: float | None) -> None:
        turns = self._turns
        most = TURN_JOBS if one_job_within is None else 1
        take_until = time.monotonic() + (math.inf if one_job_within is None else one_job_within)
        give_up_at = math.inf
        while time.monotonic() < give_up_at:
            if time.monotonic() >= self._cut_off_at:
                await self._cut_off()
                give_up_at = min(give_up_at, time.monotonic() + _LAST_CHANCE)
            leaving, doubted = self._stopping, turns.has_doubtful_claim
            try:
                sleep = await self._turn(most)
            except RedisUnavailableError as error:
                self.error, self._renew_at, sleep = error, 0.0, None
            now = time.monotonic()
            if most == 1 and not leaving and (self._attempts.started or now >= take_until):
                self._stopping = leaving = True
            if leaving and not self._running:
                # A claim in doubt gets one turn to undo it, which need not be confirmed to count.
                if not (turns.outbox or turns.blocked or (turns.has_doubtful_claim and not doubted)):
                    return
                # Past this the leases have run out, and the jobs come back by themselves.
                self._cut_off_at = min(self._cut_off_at, now + self._lane.lease)
            if sleep is None:
                await asyncio.sleep(_PAUSE_AFTER_ERROR)
            else:
                # A moment that passed during the turn means no sleep at all.
                ending = self._cut_off_at if give_up_at == math.inf else give_up_at
                await self._alarm.sleep(min(sleep, (ending if self._stopping else take_until) - now))

    async def _turn(self, most: int) -> float:
        """Returns how long to sleep unless woken."""
        breaker, now = self._attempts.breaker, time.monotonic()
        renew = now >= self._renew_at
        if renew:
            self._renew_at = now + min(self._lane.lease / 3, _LONGEST_SLEEP)
        is_open = breaker.is_open
        between_probes = is_open and breaker.until_probe() > 0
        # After a fault, a turn that takes nothing shows whether claims would get through.
        if recovering := self.error is not None:
            self._patient_until = now + min(self._lane.lease, _TIME_TO_RENEW)
        if self._stopping or recovering or self._bytes >= _BYTES_IN_HAND:
            most = 0
        elif is_open:
            most = 0 if between_probes else 1
        # Jobs that always fail must not be the only probes: each queue's new and held jobs get a go.
        first, held_first = divmod(breaker.probes, 2) if is_open else (0, True)
        first %= len(queues := self._lane.queues)
        if self._order[0] != queues[first]:
            self._order[:] = (*queues[first:], *queues[:first])
        turn = await self._turns.turn(
            most,
            self._running.values(),
            _BYTES_IN_HAND - self._bytes,
            renew=renew,
            patient=now < self._patient_until,
            leaving=self._stopping,
            new_first=not held_first,
            breaker="open" if is_open and not self._stopping else "closed" if self._breaker_shown else None,
        )
        self.error, self._breaker_shown = None, is_open
        self._attempts.report.turn(turn)
        if settled := turn.stored or turn.lost:
            self.last = settled[-1]
        self._start(turn)
        if turn.leases or self._running:
            self._idle = False
        elif turn.stop == "empty" and not self._idle and most > 1:
            self._idle = True
            await self._attempts.hooks.call("on_no_job_available", self._lane.queues)
        if recovering or self._turns.outbox or turn.stop == "more" or len(turn.leases) >= TURN_JOBS:
            return 0.0
        sleep = self._time_to_sleep(turn)
        # The breaker may have opened during this turn, or a probe begun.
        waits_to_probe = between_probes or (breaker.is_open and (not is_open or bool(turn.leases)))
        if now < self._patient_until:
            sleep = min(sleep, self._patient_until - time.monotonic())
        return min(sleep, breaker.until_probe()) if waits_to_probe else sleep

    def _time_to_sleep(self, turn: Turn) -> float:
        sleep = self._renew_at - time.monotonic()
        if turn.stop == "empty":
            self._watch_queues()
        elif turn.stop == "paused":
            sleep = min(sleep, _PAUSED_SLEEP)
        return sleep if turn.wait is None else min(sleep, turn.wait)

    def _watch_queues(self) -> None:
        if not self._watchers:
            for queue in self._lane.queues:
                self._wanted.append(wanted := asyncio.Event())
                watcher = watch_queue(self._store, queue, wanted, self._alarm.ring)
                self._watchers.append(asyncio.create_task(watcher))
        for wanted in self._wanted:
            wanted.set()

    def _start(self, turn: Turn) -> None:
        loop = asyncio.get_running_loop()
        for lease in turn.leases:
            self._running[lease.key] = lease
            self._bytes += len(lease.job.payload)
            task = asyncio.Task(self._attempt(lease, turn.now), loop=loop, eager_start=True)
            if not task.done():
                self._tasks[lease.key] = task

    async def _attempt(self, lease: Lease, now: float) -> None:
        try:
            self._turns.outbox.append(await self._attempts.run(lease, now))
        except asyncio.CancelledError:
            self._turns.outbox.append(hand_back(lease))
        finally:
            del self._running[lease.key]
            self._tasks.pop(lease.key, None)
            self._bytes -= len(lease.job.payload)
            self._alarm.ring()

    async def _cut_off(self) -> None:
        if tasks := [task for task in self._tasks.values() if not task.cancelling()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.5)
