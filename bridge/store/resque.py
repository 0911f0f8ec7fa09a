"""What Resque and resque-web can read back: failed entries, moved jobs and workers' ids."""

import base64
import os
import re
import socket
import uuid
from collections.abc import Sequence

import msgspec

from bridge import names, values
from bridge.job import Answer, Job, Result, inner_class, with_marks
from bridge.store.failed_time import failure_time

# Ruby's JSON stops at 100 levels, and a failed entry adds one.
_MAX_DEPTH = 98
# Before 3.0.2, resque-web prints these two without escaping them.
_HARMLESS_CLASS = re.compile(r"[\w:.\\/-]{1,1000}")
_HARMLESS_EXCEPTION = re.compile(r"[A-Za-z_][A-Za-z0-9_:.\\]{0,199}")
_EXCEPTIONS: dict[Result | None, str] = {
    Result.FAILED: "Bridge::Failed",
    Result.ABORT: "Bridge::Aborted",
    Result.EXPIRED: "Bridge::Expired",
}
_MAX_ERROR = 8192
_MAX_BACKTRACE = 200


def worker_id(queues: Sequence[str]) -> str:
    host = re.sub(r"[^A-Za-z0-9_.-]", "_", socket.gethostname())
    # Ruby splits an id at its colons.
    return f"{host}:{os.getpid()}:{','.join(queues).replace(':', '_')}"


def worker_queues(worker: str) -> str:
    """The list of queues in a worker's id."""
    return worker.split(":", 2)[-1]


def readable_payload(entry: bytes) -> bytes:
    """The entry itself if Resque and resque-web can take it, else a job that wraps its bytes."""
    if _is_readable(entry):
        return entry
    return b'{"class":"%b","args":["%b"]}' % (names.RAW_CLASS.encode(), base64.b64encode(entry))


def _is_readable(entry: bytes) -> bool:
    try:
        _, value = values.clean(entry, _MAX_DEPTH)
    except ValueError:
        return False
    match value:
        case {"class": names.ACTIVE_JOB_WRAPPER, "args": list(args)}:
            return inner_class(msgspec.json.encode(args)) is not None
        case {"class": str(name), "args": list()}:
            return bool(_HARMLESS_CLASS.fullmatch(name))
    return False


def moved_entry(job: Job, to_raw_queue: bool) -> bytes:
    """The job as a new one, for another queue."""
    if _is_readable(job.payload):
        return with_marks(job.payload, None)
    return job.payload if to_raw_queue else readable_payload(job.payload)


def failed_entry(job: Job, answer: Answer, worker: str, now: float) -> bytes:
    exception, error = answer.exception, answer.message
    if not _HARMLESS_EXCEPTION.fullmatch(exception):
        error = f"{exception}: {error}" if exception else error
        exception = _EXCEPTIONS.get(answer.result, "Bridge::UnexpectedResult")
    return msgspec.json.encode(
        {
            "failed_at": failure_time(now),
            "payload": msgspec.Raw(readable_payload(job.payload)),
            "exception": exception,
            "error": error_text(error),
            "backtrace": [error_text(line) for line in answer.backtrace[:_MAX_BACKTRACE]],
            "worker": worker,
            "queue": job.queue,
            # As Resque writes from 3.1 on.
            "failure_id": str(uuid.uuid4()),
            "bridge": {"id": job.id, "attempts": job.attempt},
        }
    )


def error_text(text: str) -> str:
    # A Python exception's message may hold lone surrogates.
    return text[:_MAX_ERROR].encode(errors="replace").decode()
