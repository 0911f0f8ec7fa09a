"""The hooks that a subclass of Processor may override."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Sequence

from bridge.job import Job

type Done = Awaitable[None] | None


class Hooks:
    """Each is called just before the step that it names, and may be sync or async."""

    def on_no_job_available(self, queues: Sequence[str]) -> Done:
        """The queues are empty: `process_next_job` is about to return None, or `run` to go idle."""

    def on_job_available(self, job: Job) -> Done:
        """The job is about to be delivered."""

    def on_successful_job(self, job: Job) -> Done:
        """The job is about to be deleted or moved, as `finished` says."""

    def on_expired_job(self, job: Job) -> Done:
        """The job is about to be deleted, buried or moved, as `expired` says."""

    def on_job_requeue(self, job: Job, error: BaseException, delay: float) -> Done:
        """The job is about to wait `delay` seconds for its next attempt."""

    def on_failed_job(self, job: Job, error: BaseException) -> Done:
        """The job has failed for good, and is about to be buried or deleted."""


class HookCaller:
    def __init__(self, hooks: Hooks, log: logging.Logger) -> None:
        self._log = log
        self._overridden = {
            name: hook
            for name, default in vars(Hooks).items()
            if name.startswith("on_")
            and getattr(hook := getattr(hooks, name), "__func__", None) is not default
        }
        self.any = bool(self._overridden)

    async def call(self, name: str, *arguments: object) -> None:
        if hook := self._overridden.get(name):
            try:
                if inspect.isawaitable(returned := hook(*arguments)):
                    await returned
            except Exception, asyncio.CancelledError:
                raise_if_cancelled()
                self._log.exception("hook raised", extra={"fields": {"hook": name}})


def raise_if_cancelled() -> None:
    """Users' code may raise CancelledError though this task goes on, or another error though it ends."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
