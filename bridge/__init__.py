"""resque-bridge: the routes' processor, for use from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge.errors import AttemptError, RedisUnavailableError, UnexpectedResultError
    from bridge.job import Job, Result
    from bridge.policy import Backoff, MoveTo, Policy
    from bridge.worker.processor import Processor

__all__ = [
    "AttemptError",
    "Backoff",
    "Job",
    "MoveTo",
    "Policy",
    "Processor",
    "RedisUnavailableError",
    "Result",
    "UnexpectedResultError",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that a command pays only for what it needs.
    if name in __all__:
        for home in ("errors", "job", "policy", "worker.processor"):
            if found := getattr(import_module(f"bridge.{home}"), name, None):
                return found
    raise AttributeError(f"module 'bridge' has no attribute {name!r}")
