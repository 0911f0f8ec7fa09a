"""Reads a webhook's reply as an answer."""

import time
from collections.abc import Container
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from bridge import values
from bridge.duration import DAY
from bridge.job import Answer, Result, result_named

#: A proxy's words for a worker that went away, perhaps with the job in hand.
_BROKEN_OFF = frozenset({502, 504})
_OUTAGES = _BROKEN_OFF | {401, 403, 429, 503}
_EXCERPT = 500


def read_reply(
    status: int, named: str | None, retry_after: str | None, body: bytes, abort_on: Container[int]
) -> Answer:
    """`named` and `retry_after` are the headers `bridge-result` and `Retry-After`."""
    reason = f"HTTP {status}"
    if named is not None:
        result = result_named(named)
        reason += f", bridge-result: {result.value if result else 'an unknown value'}"
    elif 200 <= status < 300:
        result = Result.SUCCESS
    else:
        result = Result.ABORT if status in abort_on else Result.FAILED
    if result in (Result.SUCCESS, Result.PENDING):
        return Answer(result, output=body)

    details = _details(body)
    error, exception, backtrace = (details.get(name) for name in ("error", "exception", "backtrace"))
    if result is None:
        error = f"{reason} ({(named or '')[:100]!r})"
    elif error is None and body:
        error = f"{reason}: {body[:_EXCERPT].decode(errors='replace')}"
    lines = backtrace.splitlines() if isinstance(backtrace, str) else backtrace
    return Answer(
        result,
        reason,
        error=_text(error),
        exception=_text(exception),
        backtrace=[_text(line) for line in lines] if isinstance(lines, list) else (),
        retry_after=_seconds(retry_after) if retry_after else 0.0,
        output=body,
        # A worker that names its result is up, whatever the status.
        outage=named is None and result is Result.FAILED and status in _OUTAGES,
        may_have_run=status in _BROKEN_OFF,
    )


def _details(body: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(body.removeprefix(values.BOM), type=dict[str, Any])
    except ValueError, RecursionError:
        return {}


def _text(value: object) -> str:
    try:
        return (
            "" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
        )
    except RecursionError:
        return ""


def _seconds(retry_after: str) -> float:
    try:
        if retry_after.strip().replace(".", "", 1).isdigit():
            return min(float(retry_after), DAY)
        # HTTP's oldest date form names no zone, and means GMT.
        date = parsedate_to_datetime(retry_after)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except ValueError, OverflowError:
        return 0.0
