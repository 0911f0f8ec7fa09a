from collections.abc import Iterable
from typing import NamedTuple


class FieldError(NamedTuple):
    pointer: str
    detail: str


class BridgeError(Exception):
    """A refused or lost call. Over gRPC too, `status` is the HTTP one."""

    def __init__(
        self, detail: str, status: int = 500, errors: Iterable[FieldError] = (), retry_after: float = 0
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.errors = list(errors)
        self.retry_after = retry_after


class InvalidError(BridgeError):
    """The job or request is malformed or too large. Nothing was written."""


class UnauthorizedError(BridgeError):
    """The token is missing or unknown."""


class ForbiddenError(BridgeError):
    """The token may not use this queue or class."""


class NotFoundError(BridgeError):
    """The token has no such job."""


class ConflictError(BridgeError):
    """The idempotency key belongs to another job, or the job can no longer be cancelled."""


class AttemptOverError(BridgeError):
    """The delivery's attempt is over, so stop working on it."""


class QueueFullError(BridgeError):
    """The queue stayed full for as long as the client retried."""


class UnavailableError(BridgeError):
    """No usable answer for as long as the client retried. The job may or may not be in Redis."""


_BY_STATUS: dict[int, type[BridgeError]] = {
    400: InvalidError,
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ConflictError,
    410: AttemptOverError,
    413: InvalidError,
    422: InvalidError,
    429: QueueFullError,
    502: UnavailableError,
    503: UnavailableError,
    504: UnavailableError,
}


def refusal(
    status: int, detail: str, errors: Iterable[FieldError] = (), retry_after: str = ""
) -> BridgeError:
    seconds = int(retry_after) if retry_after.isdecimal() else 0
    return _BY_STATUS.get(status, BridgeError)(detail, status, errors, seconds)


def invalid(pointer: str, detail: str) -> BridgeError:
    return refusal(422, f"{pointer} {detail}", [FieldError(pointer, detail)])
