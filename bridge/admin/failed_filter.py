"""Which failed jobs a request is about."""

import contextlib
import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase

import msgspec

from bridge.duration import parse_duration
from bridge.errors import Problem
from bridge.store.failed_entry import FailedEntry
from bridge.store.failed_time import parse_time


class Filter(msgspec.Struct, rename={"class_name": "class"}, forbid_unknown_fields=True):
    #: A name or a glob, like `class`.
    queue: str | None = None
    class_name: str | None = None
    #: Text in the exception or the error, in any case.
    error: str | None = None
    #: An RFC 3339 time, or a duration before now; like `until`.
    since: str | None = None
    until: str | None = None


class Matcher:
    """A blank field counts as absent, as a form sends it."""

    def __init__(self, given: Filter, now: float) -> None:
        self._queue = (given.queue or "").strip()
        self._class = (given.class_name or "").strip()
        self._error = (given.error or "").strip().casefold()
        self._since = _moment((given.since or "").strip(), "since", now)
        self._until = _moment((given.until or "").strip(), "until", now)

    @property
    def is_blank(self) -> bool:
        return not (self._queue or self._class or self._error or self._since or self._until)

    def __call__(self, entry: FailedEntry) -> bool:
        fields = entry.fields
        if entry.being_removed or (self._queue and not fnmatchcase(entry.queue, self._queue)):
            return False
        if self._error and self._error not in f"{fields.exception or ''}: {fields.error or ''}".casefold():
            return False
        if self._since or self._until:
            at = parse_time(fields.failed_at)
            if not at or not (self._since or at) <= at <= (self._until or at):
                return False
        if self._class:
            job = entry.job
            return any(fnmatchcase(name or "", self._class) for name in (job.class_name, job.display_class))
        return True


def _moment(text: str, name: str, now: float) -> datetime | None:
    if not text:
        return None
    with contextlib.suppress(ValueError):
        return datetime.fromtimestamp(now - parse_duration(text), UTC)
    with contextlib.suppress(ValueError):
        # In a query string, an offset's + arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (?=\d\d:\d\d$)", r"\1+", text.upper()))
        if moment.tzinfo:
            return moment
    raise Problem(422, f'`{name}` must be a time such as "2030-01-31T09:00:00Z", or an age such as "2h"')
