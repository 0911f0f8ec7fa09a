"""A job in hand, and what an attempt at it can come to."""

import base64
import enum
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from bridge import names, values

#: How much of a worker's reply is read and kept.
REPLY_BYTES = 64 << 10


class Result(enum.Enum):
    SUCCESS = "success"
    FAILED = "failed"
    ABORT = "abort"
    EXPIRED = "expired"
    PENDING = "pending"


def result_named(text: str) -> Result | None:
    return Result.__members__.get(text.strip().upper())


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    """A result with its details. `result` is None if it was unexpected."""

    result: Result | None
    #: What happened, in our own words. It is safe to log, unlike the three fields that follow.
    reason: str = ""
    error: str = ""
    exception: str = ""
    backtrace: Sequence[str] = ()
    retry_after: float = 0.0
    #: The target's reply, as JSON or plain text.
    output: bytes = b""
    #: The target itself seems to be at fault, rather than this job.
    outage: bool = False
    timed_out: bool = False
    #: An outage that may have come in the middle of the job, such as a connection that broke.
    may_have_run: bool = False
    #: What a Python callback raised.
    cause: Any = None

    @property
    def message(self) -> str:
        return self.error or self.reason


SUCCESS = Answer(Result.SUCCESS)


class Marks(msgspec.Struct, omit_defaults=True, gc=False):
    """An entry's `bridge` object. The store finds a tracked job by the last two fields, so they stay last."""

    expires_at: float | None = None
    max_attempts: int | None = None
    traceparent: str | None = None
    track: bool = False
    id: str | None = None


class Job(msgspec.Struct, gc=False):
    """One queue entry, during one attempt."""

    #: The same on every attempt.
    id: str
    queue: str
    #: From 1.
    attempt: int
    #: The entry, byte for byte.
    payload: bytes
    #: None if the entry is not a Resque job; `args_json` is then empty.
    class_name: str | None = None
    args_json: bytes = b""
    #: Unix time.
    expires_at: float | None = None
    max_attempts: int | None = None
    traceparent: str | None = None
    #: Whether callers can look the job up.
    tracked: bool = False
    #: The credential for heartbeats and a late result, on routes that allow long jobs.
    token: str | None = None

    @property
    def args(self) -> list[Any]:
        return values.load(self.args_json) if self.args_json else []

    @property
    def display_class(self) -> str:
        """The class to show people: for Active Job, the one inside the wrapper."""
        if self.class_name == names.ACTIVE_JOB_WRAPPER:
            return inner_class(self.args_json) or self.class_name
        return (self.class_name or names.RAW_CLASS)[:200]

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.display_class} on {self.queue}, attempt {self.attempt}>"


class _Entry(msgspec.Struct, rename={"class_name": "class"}, gc=False):
    class_name: str
    args: msgspec.Raw = msgspec.Raw(b"[]")
    bridge: msgspec.Raw = msgspec.Raw()


class _Wrapped(msgspec.Struct, gc=False):
    job_class: str


_decode_entry = msgspec.json.Decoder(_Entry).decode
_decode_marks = msgspec.json.Decoder(Marks).decode
_BASE64_ARGUMENT = re.compile(rb'\["((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)"\]')


def inner_class(args_json: bytes) -> str | None:
    """The valid class name in the arguments of Active Job's wrapper, if there is one."""
    try:
        (wrapped,) = msgspec.json.decode(args_json, type=tuple[_Wrapped])
    except ValueError, RecursionError:
        return None
    return wrapped.job_class if names.CLASS.fullmatch(wrapped.job_class) else None


def read_job(entry: bytes, job_id: str, queue: str, attempt: int) -> Job:
    """Reads any entry, whoever wrote it. `job_id` serves unless the entry has its own."""
    try:
        fields = _decode_entry(entry)
        if not entry.isascii():
            entry.decode()  # Raw fields are not checked for UTF-8.
    except ValueError, RecursionError:
        return Job(job_id, queue, attempt, entry)
    args = bytes(fields.args)
    if not args.startswith(b"["):
        return Job(job_id, queue, attempt, entry)
    if fields.class_name == names.RAW_CLASS and (wrapped := _BASE64_ARGUMENT.fullmatch(args)):
        job = _unwrap(base64.b64decode(wrapped[1]), job_id, queue, attempt)
    else:
        job = Job(job_id, queue, attempt, entry, fields.class_name, args)
    if fields.bridge:
        _apply_marks(job, fields.bridge)
    return job


def _unwrap(original: bytes, job_id: str, queue: str, attempt: int) -> Job:
    # Only the bytes and their shape carry over: marks inside belong to a life that has ended.
    inner = read_job(original, job_id, queue, attempt)
    return Job(job_id, queue, attempt, inner.payload, inner.class_name, inner.args_json)


def _apply_marks(job: Job, text: msgspec.Raw) -> None:
    try:
        marks = _decode_marks(text)
    except ValueError, RecursionError:
        return
    # These two go into headers, and anyone with Redis access may have written them.
    if marks.id and names.JOB_ID.fullmatch(marks.id):
        job.id = marks.id
    if marks.traceparent and names.TRACEPARENT.fullmatch(marks.traceparent):
        job.traceparent = marks.traceparent
    job.expires_at = marks.expires_at
    job.max_attempts = marks.max_attempts
    job.tracked = marks.track


def claims_tracking(entry: bytes) -> bool:
    """Whether we, or the store's look at its end, would take the entry for a tracked job."""
    return entry[-58:].startswith(b'"track":true,"id":"') or read_job(entry, "", "", 1).tracked


def with_marks(entry: bytes, marks: Marks | None) -> bytes:
    """A JSON object with its `bridge` key replaced, or removed. The other values keep their text."""
    if marks is None and b'"bridge"' not in entry:
        return entry
    fields: dict[str, Any] = msgspec.json.decode(entry, type=dict[str, msgspec.Raw])
    if fields.pop("bridge", None) is None and marks is None:
        return entry
    return msgspec.json.encode(fields | {"bridge": marks} if marks else fields)
