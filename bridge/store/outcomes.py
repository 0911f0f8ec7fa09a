"""Outcomes as scripts/_settle.lua takes them."""

import msgspec

from bridge import values
from bridge.duration import milliseconds
from bridge.policy import Action
from bridge.store import resque
from bridge.store.lease import Settlement
from bridge.store.store import Store


class Write(msgspec.Struct, omit_defaults=True, gc=False):
    queue: str
    lease: str
    park: bool = False
    #: To a result that the worker has reported meanwhile.
    yields: bool = False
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


def encode(settlement: Settlement, store: Store, worker: str) -> tuple[Write, bytes | None]:
    """The write, and the entry that it pushes, if any."""
    lease, outcome, answer = settlement.lease, settlement.outcome, settlement.answer
    job, config = lease.job, store.config
    write, entry = Write(job.queue, lease.key), None
    attempts = job.attempt if settlement.attempted else job.attempt - 1
    match outcome.action:
        case Action.PARK:
            write.park, write.delay = True, milliseconds(outcome.delay)
            return write, None
        case Action.RETRY | Action.HAND_BACK:
            write.hold = lease.waiting_key(attempts)
            write.delay = int(outcome.delay * 1000)
        case Action.MOVE:
            write.list, write.index, write.member = f"queue:{outcome.queue}", "queues", outcome.queue
            entry = resque.moved_entry(job, outcome.queue in config.raw_queues)
        case Action.BURY:
            write.list = "failed"
            if config.failure_backend == "multi_queue":
                write.list = write.member = f"{job.queue}_failed"
                write.index = "failed_queues"
            entry = resque.failed_entry(job, answer, worker, store.server.now())
    write.yields = bool(job.token) and lease.is_new_attempt and outcome.state != "succeeded"
    write.processed = write.hold is None and outcome.state != "cancelled"
    write.failed = outcome.action is Action.BURY or outcome.state == "buried"
    if job.tracked:
        write.id, write.state, write.attempts = job.id, outcome.state, attempts
        if outcome.state != "succeeded" and answer.message:
            write.error = resque.error_text(answer.message)
        if answer.output or settlement.attempted:
            write.output = _as_json(answer.output) if answer.output else ""
    return write, entry


def is_plain_success(settlement: Settlement) -> bool:
    lease, outcome = settlement.lease, settlement.outcome
    plain = outcome.action is Action.DELETE and outcome.state == "succeeded"
    return plain and not (lease.job.tracked or lease.job.token or lease.note)


def _as_json(output: bytes) -> str:
    try:
        return values.clean(output.removeprefix(values.BOM), 100)[0].decode()
    except ValueError:
        return msgspec.json.encode(output.decode(errors="replace")).decode()
