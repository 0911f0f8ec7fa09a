"""A consumer's dealings with Redis. One turn stores outcomes, renews leases and takes jobs."""

import secrets
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any, Literal

import msgspec

from bridge import names
from bridge.duration import milliseconds
from bridge.store import resque
from bridge.store.lease import Lane, Lease, Settlement, read_leases, read_note
from bridge.store.link import TIMEOUT, UnansweredError, UnconfirmedError
from bridge.store.outcomes import Write, encode, is_plain_success
from bridge.store.script import Script
from bridge.store.store import Store
from bridge.store.ticket import Ticket

_TURN = Script("turn")
# One turn stays far below 50 ms in Redis.
TURN_JOBS = 500
_TURN_BYTES = 2 << 20
#: Bytes a second that a turn is given time for, so that a huge job is not timed out until it is buried.
_SLOWEST_TRANSFER = 8 << 20

#: Why a turn took no more jobs. "more": it had its fill, and the next may follow at once. "starved": other
#: processes hold the route's places. "paused" also stands for a queue with a key of the wrong type.
type Stop = Literal["empty", "full", "more", "starved", "rate", "paused"]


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


class _Params(msgspec.Struct, omit_defaults=True, gc=False):
    queues: Sequence[str]
    consumer: str
    worker: str
    lease: int
    concurrency: int
    renew: dict[str, list[str]]
    done: dict[str, list[str]]
    outcomes: list[Write]
    want: int
    in_hand: int
    bytes: int
    id_prefix: str
    #: Starts the claim in each of this turn's leases.
    tag: str
    route: str | None = None
    rate: float | None = None
    in_halves: bool = False
    secret: str | None = None
    #: The tag of a turn to undo.
    void: str | None = None
    #: Leave leases that have run out to their holders.
    patient: bool = False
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
        self._void: str | None = None
        #: Less after a turn that got no answer, in case the link was too slow for it.
        self._bytes = _TURN_BYTES
        self._timeout = TIMEOUT + store.config.max_job_bytes / _SLOWEST_TRANSFER

    @property
    def has_doubtful_claim(self) -> bool:
        """Whether a turn that failed may have taken jobs, which the next one hands back."""
        return self._void is not None

    def close(self) -> None:
        self._store.put_back(self._link)

    async def turn(
        self,
        want: int,
        running: Collection[Lease],
        free_bytes: int,
        *,
        renew: bool = False,
        leaving: bool = False,
        patient: bool = False,
        new_first: bool = False,
        breaker: str | None = None,
    ) -> Turn:
        """Takes up to `want` jobs. If this raises, outcomes stay in `outbox` and no job is handed out."""
        lane = self._lane
        params = _Params(
            queues=lane.queues,
            consumer=self._name,
            worker=self.worker,
            lease=milliseconds(lane.lease),
            concurrency=lane.concurrency,
            renew={},
            done={},
            outcomes=[],
            want=0,
            in_hand=0,
            bytes=0,
            id_prefix=names.id_prefix(),
            tag=secrets.token_hex(8),
            route=lane.route,
            rate=lane.rate and float(lane.rate),
            in_halves=lane.in_halves,
            secret=secrets.token_hex(16) if lane.pending_timeout else None,
            void=self._void,
            patient=patient,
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
        params.bytes = max(1, min(free_bytes, self._bytes))
        if free_bytes > 0:
            params.want = max(0, min(want, TURN_JOBS, lane.concurrency - params.in_hand))
        try:
            reply = await self._link.run(_TURN, params, *entries, confirm=True, timeout=self._timeout)
        except BaseException as error:
            self.outbox.extendleft(reversed(sent))
            if isinstance(error, UnansweredError | UnconfirmedError):
                for settlement in sent:
                    settlement.resent = True
                if params.want or not self._void:
                    self._void = params.tag
            if isinstance(error, UnansweredError):
                self._bytes = max(16 << 10, self._bytes // 4)
            raise
        self._void = None
        self._bytes = min(_TURN_BYTES, self._bytes + self._bytes // 16 + 1024)
        return self._read(reply, sent)

    def _pack(self, params: _Params) -> tuple[list[Settlement], list[bytes]]:
        sent: list[Settlement] = []
        entries: list[bytes] = []
        size = 0
        outbox, done = self.outbox, params.done
        while outbox and len(sent) < TURN_JOBS and size < self._bytes:
            settlement = outbox.popleft()
            sent.append(settlement)
            lease = settlement.lease
            job = lease.job
            size += len(job.payload) // 4
            if is_plain_success(settlement):
                done.setdefault(job.queue, []).append(lease.key)
                continue
            write, entry = encode(settlement, self._store, self.worker)
            size += len(job.payload) + len(write.output or "")
            if entry is not None:
                write.entry = len(entries)
                entries.append(entry)
            params.outcomes.append(write)
        return sent, entries

    def _read(self, reply: list[Any], sent: list[Settlement]) -> Turn:
        now, stop, wait, claims, notes, lost, blocked, late, broken = reply
        if lost or blocked:
            by_key = {settlement.lease.key.encode(): settlement for settlement in sent}
            lost = [by_key.pop(key) for key in lost if not by_key[key].resent]
            self.blocked += [by_key.pop(key) for key in blocked]
            sent = list(by_key.values())
        if late:
            late = max(0, late - sum(each.resent and is_plain_success(each) for each in sent))
        if broken:
            self._store.report_broken(broken)
        leases = self._leases(claims, notes)
        return Turn(now / 1000, stop.decode(), wait / 1000 if wait >= 0 else None, leases, sent, lost, late)

    def _leases(self, claims: list[Any], notes: list[bytes]) -> list[Lease]:
        leases = []
        for queue, keys, entries in claims:
            leases += read_leases(queue.decode(), keys, entries)
        if notes:
            noted = dict(zip(map(bytes.decode, notes[::2]), map(read_note, notes[1::2]), strict=True))
            for lease in leases:
                lease.note = noted.get(lease.key)
        if self._lane.route and self._lane.pending_timeout:
            timeout = str(milliseconds(self._lane.pending_timeout))
            for lease in leases:
                lease.job.token = Ticket(self._lane.route, lease.job.queue, timeout, lease.key).token
        return leases
