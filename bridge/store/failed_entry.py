"""One entry of a failed list, whoever wrote it."""

import contextlib
import hashlib
from typing import Any

import msgspec

from bridge import names
from bridge.job import Job, Marks, read_job, with_marks
from bridge.store.failed_time import failure_time
from bridge.store.resque import readable_payload


class _Fields(msgspec.Struct, gc=False):
    failed_at: Any = None
    retried_at: Any = None
    payload: msgspec.Raw = msgspec.Raw(b"null")
    exception: Any = None
    error: Any = None
    backtrace: msgspec.Raw = msgspec.Raw(b"null")
    worker: Any = None
    queue: Any = None
    bridge: Any = None


_decode = msgspec.json.Decoder(_Fields).decode


class FailedEntry:
    __slots__ = ("_text", "being_removed", "digest", "fields", "list_name", "position")

    def __init__(self, list_name: str, position: int, text: bytes) -> None:
        self.list_name = list_name
        self.position = position
        # resque-web blanks an entry, then removes it.
        self.being_removed = not text
        self.digest = digest_of(text)
        self._text = text
        try:
            self.fields = _decode(text)
        except ValueError, RecursionError:
            self.fields = _Fields(error="this entry is not readable JSON", payload=msgspec.Raw(text))

    @property
    def id(self) -> str:
        """Its content names it. The position only says where to start looking."""
        return f"{self.digest}.{self.position}"

    @property
    def queue(self) -> str:
        return self.fields.queue if isinstance(self.fields.queue, str) else ""

    @property
    def job(self) -> Job:
        ours = self.fields.bridge if isinstance(self.fields.bridge, dict) else {}
        job_id = ours.get("id")
        if not (isinstance(job_id, str) and names.JOB_ID.fullmatch(job_id)):
            job_id = ""
        return read_job(bytes(self.fields.payload), job_id, self.queue, 1)

    @property
    def backtrace(self) -> list[str]:
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(self.fields.backtrace, type=list[str])
        return []

    def marked_as_retried(self, now: float) -> bytes:
        fields: dict[str, Any] = msgspec.json.decode(self._text, type=dict[str, msgspec.Raw])
        # Ruby names its zone, so a mark that resque-web writes over ours in the same second still differs.
        return msgspec.json.encode(fields | {"retried_at": failure_time(now, "+0000")})

    def entry_to_retry(self, routed: bool, now: float) -> bytes | None:
        """What to push on its queue, or None if it names no queue or holds no job."""
        job, payload = self.job, bytes(self.fields.payload)
        # A route takes any object, but a Ruby worker stops at a job that it cannot read.
        if not job.queue or not (
            payload.startswith(b"{") if routed else readable_payload(payload) == payload
        ):
            return None
        # Someone asked for it to run, so an expiry that has passed no longer stops it.
        expires_at = job.expires_at if job.expires_at and job.expires_at > now else None
        marks = Marks(expires_at, job.max_attempts, job.traceparent, job.tracked, job.id)
        try:
            return with_marks(payload, marks if routed and job.id else None)
        except ValueError, RecursionError:
            return None


def digest_of(text: bytes) -> str:
    return hashlib.sha1(text, usedforsecurity=False).hexdigest()[:16]
