"""The errors that cross layers."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from http import HTTPStatus
from typing import Any, Self


class ConfigError(ValueError):
    """The configuration is wrong; the message names the key and the fault."""


class StartupError(Exception):
    """The service cannot start, though its configuration is valid."""


class RedisUnavailableError(Exception):
    """Redis did not do, or did not confirm, what was asked. A write may still have happened."""


#: What callers with no token are told. The error itself may hold Redis's address.
REDIS_IS_AWAY = "Redis does not answer; the service's log has the cause"


class UnexpectedResultError(Exception):
    """A callback or target answered with something that is not a result."""


class AttemptError(Exception):
    """What hooks get as the error when an attempt failed without raising one."""


class Problem(Exception):
    """A refused request, as RFC 9457 describes it. `errors` holds (JSON pointer, detail) pairs."""

    def __init__(self, status: int, detail: str, errors: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.errors = errors

    @classmethod
    def at(cls, pointer: str, detail: str, status: int = 422) -> Self:
        return cls(status, detail, [(pointer, detail)])

    @property
    def title(self) -> str:
        return HTTPStatus(self.status).phrase

    @property
    def retry_after(self) -> int | None:
        return 1 if self.status in (429, 503) else None

    def under(self, prefix: str) -> Problem:
        """The same problem, for a job that stands at `prefix` in a larger request."""
        errors = [(prefix + pointer, detail) for pointer, detail in self.errors]
        return Problem(self.status, self.detail, errors or [(prefix, self.detail)])

    def as_dict(self) -> dict[str, Any]:
        body = {"type": "about:blank", "title": self.title, "status": self.status, "detail": self.detail}
        if self.errors:
            body["errors"] = [{"pointer": pointer, "detail": detail} for pointer, detail in self.errors]
        return body


def json_pointer(*path: str | int) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def suggest(name: str, valid: Iterable[str]) -> str:
    """What to write in place of a name that is not valid."""
    names = list(valid)
    if close := get_close_matches(name[:100].lower(), names, n=1):
        return f"did you mean `{close[0]}`?"
    return f"valid names are {', '.join(names)}."


def excerpt(text: object, limit: int = 80) -> str:
    """A caller's value, short enough to repeat in a message."""
    shown = ascii(text) if isinstance(text, str) and not text.isprintable() else str(text)
    return shown if len(shown) <= limit else shown[:limit] + "…"
