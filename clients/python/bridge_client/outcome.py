"""What a handler returns or raises, and the result that the bridge is told."""

import traceback
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from . import strict_json
from .job import Duration, seconds

PENDING: Final = object()
"""Return this from a handler whose result will follow through the client's `complete` or `fail`."""


class Abort(Exception):
    """Raise this to bury the job without further attempts."""


class Expired(Exception):
    """Raise this when the job is no longer worth doing."""


class Retry(Exception):
    """Raise this to fail the attempt, with the next one at least `after` away."""

    def __init__(self, message: str, *, after: Duration) -> None:
        super().__init__(message)
        if not seconds(after) >= 0:
            raise ValueError("after must not be negative")
        self.after = min(seconds(after), 86_400)


@dataclass(frozen=True, slots=True)
class Outcome:
    result: Literal["success", "failed", "abort", "expired", "pending"]
    output_json: bytes = b""
    # `error`, `exception` and `backtrace`, which every transport names alike.
    failure: dict[str, Any] = field(default_factory=dict)
    retry_after: float | None = None


def returned(output: object) -> Outcome:
    return Outcome("success", b"" if output is None else strict_json.encode(output, "/output"))


def raised(error: BaseException) -> Outcome:
    # Innermost first, as Ruby has them.
    frames = traceback.extract_tb(error.__traceback__)[::-1][:50]
    failure = {
        "error": _clip(str(error), 4000),
        "exception": type(error).__name__,
        "backtrace": [_clip(f"{frame.filename}:{frame.lineno}:in {frame.name}", 300) for frame in frames],
    }
    return Outcome(
        "abort" if isinstance(error, Abort) else "expired" if isinstance(error, Expired) else "failed",
        failure=failure,
        retry_after=error.after if isinstance(error, Retry) else None,
    )


def _clip(text: str, length: int) -> str:
    # The bridge reads 64 KiB of a reply, and cut JSON would lose all of it.
    return text[:length].encode(errors="replace").decode()
