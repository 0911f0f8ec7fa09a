"""A consumer's dealings with Redis. One turn stores outcomes, renews leases and takes jobs."""

import base64
import secrets
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from bridge import names, values
from bridge.job import Answer, Job, read_job
from bridge.policy import Action, Outcome
from bridge.store import resque
from bridge.store.link import TIMEOUT, UnansweredError, UnconfirmedError
from bridge.store.script import Script
from bridge.store.store import Store

_TURN = Script("turn")
# One turn stays far below 50 ms in Redis.
TURN_JOBS = 500
_TURN_BYTES = 2 << 20
#: Bytes a second that a turn is given time for, so that a huge job is not timed out until it is buried.
_SLOWEST_TRANSFER = 8 << 20

#: Why a turn took no more jobs. "starved" means that other processes hold the route's places.
type Stop = Literal["empty", "full", "bytes", "starved", "rate", "paused"]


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


class Turn(msgspec.Struct):
    now: float
    stop: Stop
    #: Seconds until a held job is due or the rate allows another.
    wait: float | None
    leases: list[Lease]
    stored: list[Settlement]
    #: Outcomes whose lease no longer stands.
    lost: list[Settlement]
    #: How many plain successes came after their lease was lost.
    late: int


class _Write(msgspec.Struct, omit_defaults=True, gc=False):
    """An outcome as scripts/_settle.lua takes it."""

    queue: str
    lease: str
    park: bool = False
    hold: str | None = None
    delay: int | None = None
    list: str | None = None
    entry: int | None = None
    index: str | None = None
    member: str | None = None
    processed: bool = False
    failed: bool = False
    # The rest is for tracked jobs.
    id: str | None = None
    state: str | None = None
    attempts: int | None = None
    error: str | None = None
    output: str | None = None


class _Params(msgspec.Struct, omit_defaults=True, gc=False):
    queues: Sequence[str]
    consumer: str
    worker: str
    lease: int
    concurrency: int
    renew: dict[str, list[str]]
    done: dict[str, list[str]]
    outcomes: list[_Write]
    want: int
    in_hand: int
    bytes: int
    id_prefix: str
    seed: str
    route: str | None = None
    rate: float | None = None
    secret: bool = False
    present: bool = False
    leaving: bool = False
    new_first: bool = False
    breaker: str | None = None


class Turns:
    def __init__(self, store: Store, lane: Lane) -> None:
        self.worker = resque.worker_id(lane.queues)
        #: Outcomes that Redis does not have yet.
        self.outbox: deque[Settlement] = deque()
        #: Those that Redis refused, since the list they go to has the wrong type.
        self.blocked: list[Settlement] = []
        self._store = store
        self._lane = lane
        self._name = secrets.token_hex(8)
        self._link = store.link()
        self._timeout = TIMEOUT + store.config.max_job_bytes / _SLOWEST_TRANSFER

    def close(self) -> None:
        self._store.release(self._link)

    async def turn(
        self,
        want: int,
        running: Collection[Lease],
        free_bytes: int,
        *,
        renew: bool = False,
        leaving: bool = False,
        new_first: bool = False,
        breaker: str | None = None,
    ) -> Turn:
        """Takes up to `want` jobs. If this raises, the outcomes stay there and no job was handed out."""
        lane = self._lane
        params = _Params(
            queues=lane.queues,
            consumer=self._name,
            worker=self.worker,
            lease=_ms(lane.lease),
            concurrency=lane.concurrency,
            renew={},
            done={},
            outcomes=[],
            want=0,
            in_hand=0,
            bytes=0,
            id_prefix=names.id_prefix(),
            seed=secrets.token_hex(16 if lane.pending_timeout else 8),
            route=lane.route,
            rate=lane.rate and float(lane.rate),
            secret=lane.pending_timeout is not None,
            present=renew,
            leaving=leaving,
            new_first=new_first,
            breaker=breaker,
        )
        if renew:
            self.outbox += self.blocked
            self.blocked = []
            for lease in (*running, *(settlement.lease for settlement in self.outbox)):
                params.renew.setdefault(lease.job.queue, []).append(lease.key)
        sent, entries = self._pack(params)
        params.in_hand = len(running) + len(self.outbox) + len(self.blocked)
        # An outcome that waits still has its job in memory.
        free_bytes -= sum(len(waiting.lease.job.payload) for waiting in (*self.outbox, *self.blocked))
        params.bytes = max(1, min(free_bytes, _TURN_BYTES))
        if free_bytes > 0:
            params.want = max(0, min(want, TURN_JOBS, lane.concurrency - params.in_hand))
        try:
            reply = await self._link.run(_TURN, params, *entries, confirm=True, timeout=self._timeout)
        except BaseException as error:
            self.outbox.extendleft(reversed(sent))
            if isinstance(error, UnansweredError | UnconfirmedError):
                for settlement in sent:
                    settlement.resent = True
            if isinstance(error, UnconfirmedError):
                # Left alone these leases would lapse, and five lapses bury a job.
                unsent = [
                    lease for lease in self._leases(*error.reply[3:5]) if lease.note in (None, b"lapsed")
                ]
                self.outbox.extend(map(hand_back, unsent))
            raise
        return self._read(reply, sent)

    def _pack(self, params: _Params) -> tuple[list[Settlement], list[bytes]]:
        sent: list[Settlement] = []
        entries: list[bytes] = []
        size = 0
        outbox, done = self.outbox, params.done
        while outbox and len(sent) < TURN_JOBS and size < _TURN_BYTES:
            settlement = outbox.popleft()
            sent.append(settlement)
            lease = settlement.lease
            job = lease.job
            size += len(job.payload) // 4
            if _is_plain_success(settlement):
                done.setdefault(job.queue, []).append(lease.key)
                continue
            write, entry = self._write(settlement)
            size += len(job.payload) + len(write.output or "")
            if entry is not None:
                write.entry = len(entries)
                entries.append(entry)
            params.outcomes.append(write)
        return sent, entries

    def _write(self, settlement: Settlement) -> tuple[_Write, bytes | None]:
        lease, outcome, answer = settlement.lease, settlement.outcome, settlement.answer
        job, config = lease.job, self._store.config
        write, entry = _Write(job.queue, lease.key), None
        attempts = job.attempt if settlement.attempted else job.attempt - 1
        match outcome.action:
            case Action.PARK:
                write.park, write.delay = True, _ms(outcome.delay)
                return write, None
            case Action.RETRY | Action.HAND_BACK:
                write.hold = f"{job.id} {attempts} {lease.key.split(' ', 2)[2]}w"
                write.delay = int(outcome.delay * 1000)
            case Action.MOVE:
                write.list, write.index, write.member = f"queue:{outcome.queue}", "queues", outcome.queue
                entry = resque.moved_entry(job, outcome.queue in config.raw_queues)
            case Action.BURY:
                write.list = "failed"
                if config.failure_backend == "multi_queue":
                    write.list = write.member = f"{job.queue}_failed"
                    write.index = "failed_queues"
                entry = resque.failed_entry(job, answer, self.worker, self._store.server.now())
        write.processed = write.hold is None and outcome.state != "cancelled"
        write.failed = outcome.action is Action.BURY or outcome.state == "buried"
        if job.tracked:
            write.id, write.state, write.attempts = job.id, outcome.state, attempts
            if outcome.state != "succeeded" and answer.message:
                write.error = resque.error_text(answer.message)
            if answer.output:
                write.output = _as_json(answer.output)
        return write, entry

    def _read(self, reply: list[Any], sent: list[Settlement]) -> Turn:
        now, stop, wait, claims, notes, lost, blocked, late, broken = reply
        if lost or blocked:
            by_key = {settlement.lease.key.encode(): settlement for settlement in sent}
            lost = [by_key.pop(key) for key in lost if not by_key[key].resent]
            self.blocked += [by_key.pop(key) for key in blocked]
            sent = list(by_key.values())
        if late:
            late = max(0, late - sum(each.resent and _is_plain_success(each) for each in sent))
        if broken:
            self._store.report_broken(broken)
        leases = self._leases(claims, notes)
        return Turn(now / 1000, stop.decode(), wait / 1000 if wait >= 0 else None, leases, sent, lost, late)

    def _leases(self, claims: list[Any], notes: list[bytes]) -> list[Lease]:
        leases = []
        for name, keys, entries in claims:
            queue = name.decode()
            for key, entry in zip(map(bytes.decode, keys), entries, strict=True):
                job_id, attempt, _ = key.split(" ", 2)
                leases.append(Lease(key, read_job(entry, job_id, queue, int(attempt))))
        if notes:
            noted = dict(zip(map(bytes.decode, notes[::2]), notes[1::2], strict=True))
            for lease in leases:
                lease.note = noted.get(lease.key)
        if self._lane.pending_timeout:
            for lease in leases:
                lease.job.token = _token(lease)
        return leases


def hand_back(lease: Lease, delay: float = 0.0, answer: Answer = Answer(None)) -> Settlement:  # noqa: B008
    return Settlement(lease, Outcome(Action.HAND_BACK, "retrying", delay), answer, attempted=False)


def _is_plain_success(settlement: Settlement) -> bool:
    lease, outcome = settlement.lease, settlement.outcome
    plain = outcome.action is Action.DELETE and outcome.state == "succeeded"
    return plain and not (lease.job.tracked or lease.job.token or lease.note)


def _token(lease: Lease) -> str:
    return base64.urlsafe_b64encode(f"{lease.job.queue} {lease.key}".encode()).decode().rstrip("=")


def read_token(token: str) -> tuple[str, str]:
    """The queue and lease that a delivery's token names. Raises ValueError."""
    queue, lease = base64.urlsafe_b64decode(token + "==").decode("ascii").split(" ", 1)
    return queue, lease


def _as_json(output: bytes) -> str:
    try:
        return values.clean(output.removeprefix(values.BOM), 100)[0].decode()
    except ValueError:
        return msgspec.json.encode(output.decode(errors="replace")).decode()


def _ms(seconds: float) -> int:
    return max(1, round(seconds * 1000))
