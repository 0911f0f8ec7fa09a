"""A job's options: when it runs and expires, its idempotency key, and tracking."""

import contextlib
import hashlib
import math
import re
from datetime import datetime

import msgspec

from bridge import names
from bridge.config.model import Config
from bridge.duration import TEN_YEARS, parse_duration
from bridge.errors import Problem
from bridge.gateway.auth import Caller
from bridge.gateway.request import JobRequest, RawRequest
from bridge.gateway.rules import Rule
from bridge.job import Marks
from bridge.store.writer import Run

# Also with the offset as strftime's %z and Ruby's Time#to_s write it.
_RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,30})?) ?(Z|[+-]\d\d:?\d\d)", re.ASCII)
_ROUTED_ONLY = ("ttl", "expires_at", "max_attempts", "track")
_MAX_KEY = 255
_encode = msgspec.msgpack.Encoder().encode


def apply_options(
    request: JobRequest, rule: Rule, caller: Caller, content: bytes, marks: Marks, config: Config, now: float
) -> Run:
    """Fills in `marks`, and returns how to write the job. `content` is its arguments, or its raw bytes."""
    if not rule.routed or type(request) is RawRequest:
        _refuse_routed_options(request, rule)
    run = Run(rule.queue, 1, marks.id, caller.name)
    due = now
    if request.run_at is not None:
        _refuse_both(request.delay, "delay", "run_at")
        at = _moment(request.run_at, "run_at")
        if at > now + TEN_YEARS:
            raise Problem.at("/run_at", "`run_at` may be at most 10 years ahead")
        run.at, due = math.ceil(at * 1000), max(at, now)
    elif request.delay is not None:
        past = type(request.delay) in (int, float) and request.delay < 0
        delay = 0.0 if past else duration_field(request.delay, "delay", zero=True)
        run.delay, due = math.ceil(delay * 1000), now + delay
    run.scheduler = (
        config.delayed == "resque-scheduler" and not rule.routed and type(request) is not RawRequest
    )

    ttl = expires_at = None
    if request.expires_at is not None:
        _refuse_both(request.ttl, "ttl", "expires_at")
        marks.expires_at = expires_at = round(_moment(request.expires_at, "expires_at"), 3)
    elif request.ttl is not None:
        ttl = duration_field(request.ttl, "ttl")
        marks.expires_at = round(due + ttl, 3)
    if (attempts := request.max_attempts) is not None:
        if type(attempts) not in (int, float) or not 1 <= attempts < 2**31 or attempts % 1:
            raise Problem.at("/max_attempts", "`max_attempts` must be a whole number, 1 or more")
        marks.max_attempts = int(attempts)
    marks.track = run.track = bool(request.track)

    if (key := request.idempotency_key) is not None:
        if not 0 < len(key) <= _MAX_KEY:
            raise Problem.at("/idempotency_key", f"an idempotency key must have 1 to {_MAX_KEY} characters")
        window = float(config.idempotency_window)
        if request.idempotency_window is not None:
            window = min(window, duration_field(request.idempotency_window, "idempotency_window"))
        # What was asked, not how it was spelled or when it came.
        asked = (rule.queue, request.class_name, content, run.at, run.delay or None, ttl, expires_at)
        run.key = _digest((caller.name, key), 16)
        run.digest = _digest((asked, marks.max_attempts, run.track), 8)
        run.window = math.ceil(window * 1000)
    elif request.idempotency_window is not None:
        raise Problem.at("/idempotency_window", "`idempotency_window` needs an `idempotency_key`")
    return run


def valid_traceparent(text: str | None) -> str | None:
    """A malformed one is dropped, as W3C Trace Context says."""
    return text if text and names.TRACEPARENT.fullmatch(text) else None


def _refuse_routed_options(request: JobRequest, rule: Rule) -> None:
    for name in _ROUTED_ONLY:
        if (value := getattr(request, name)) is not None and value is not False:
            why = "a raw entry cannot carry it" if rule.routed else f"no route takes {rule.queue}"
            raise Problem.at(f"/{name}", f"`{name}` is for jobs on routed queues only, and {why}")


def _refuse_both(value: object, one: str, other: str) -> None:
    if value is not None:
        raise Problem.at(f"/{other}", f"give `{one}` or `{other}`, not both")


def duration_field(value: object, name: str, zero: bool = False) -> float:
    try:
        seconds = parse_duration(value)
    except ValueError as error:
        raise Problem.at(f"/{name}", f"`{name}` {error}") from None
    if not seconds and not zero:
        raise Problem.at(f"/{name}", f"`{name}` must be above zero")
    return seconds


def _moment(value: object, name: str) -> float:
    if isinstance(value, str) and (match := _RFC_3339.fullmatch(value.strip().upper())):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(match[1] + match[2]).timestamp()
    raise Problem.at(
        f"/{name}", f'`{name}` must be an RFC 3339 time with an offset, such as "2030-01-31T09:00:00Z"'
    )


def _digest(value: object, size: int) -> str:
    return hashlib.blake2b(_encode(value), digest_size=size).hexdigest()
