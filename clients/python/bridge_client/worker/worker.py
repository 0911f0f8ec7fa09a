import asyncio
import contextvars
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ..errors import InvalidError
from ..outcome import PENDING, Abort, Outcome, raised, returned
from .active_job import unwrap
from .delivery import Delivery
from .signature import decode_secret, signature_fault

type Handler = Callable[[Delivery], object]

MAX_THREADS = 1024

log = logging.getLogger("bridge_client")


class Worker:
    """A handler per class. Serve it with `AsgiApp` or `bridge_client.worker.grpc.start_grpc`.

    `secret` is the route's; give several while rotating. In its place, `allow_unsigned` lets anyone who
    can reach this worker run its handlers. `max_bytes` is the largest request.
    """

    def __init__(
        self,
        *,
        secret: str | Sequence[str] | None = None,
        allow_unsigned: bool = False,
        max_bytes: int = 4 * 1024 * 1024,
    ) -> None:
        self._keys = [decode_secret(one) for one in ([secret] if isinstance(secret, str) else secret or ())]
        if not self._keys and allow_unsigned is not True:
            raise ValueError("a worker needs the route's `secret`, or else `allow_unsigned=True`")
        self.max_bytes = max_bytes
        self._handlers: dict[str | None, Handler] = {}
        # asyncio's own pool has only four threads more than there are cores. These start as needed.
        self._threads = ThreadPoolExecutor(MAX_THREADS, "bridge-handler")

    def handle[H: Handler](self, class_name: str) -> Callable[[H], H]:
        """Decorates a handler, which returns the job's output or PENDING, or raises."""
        if not isinstance(class_name, str):
            raise TypeError('name the class: @worker.handle("Thumbnail")')

        def register(handler: H) -> H:
            if class_name in self._handlers:
                raise ValueError(f"{class_name} already has a handler")
            self._handlers[class_name] = handler
            return handler

        return register

    def handle_raw[H: Handler](self, handler: H) -> H:
        """Decorates the handler of entries that are not Resque jobs; their bytes are in `job.raw`."""
        self._handlers[None] = handler
        return handler

    def distrust(self, headers: Mapping[str, str], signed: bytes) -> str | None:
        """For transports: why a request must be refused, if it must."""
        return signature_fault(self._keys, headers, signed) if self._keys else None

    async def perform(self, job: Delivery, headers: Mapping[str, str]) -> Outcome:
        """For transports: runs a trusted request's handler."""
        job = replace(unwrap(job), token=headers.get("bridge-token"), traceparent=headers.get("traceparent"))
        try:
            return _conclude(await self._run(job), job)
        # Uncaught, one handler's `sys.exit()` would stop a gRPC server with every job in it.
        except (Exception, SystemExit) as error:
            log.exception("%s %s failed on attempt %d", job.class_name, job.id, job.attempt)
            return raised(error)

    async def _run(self, job: Delivery) -> object:
        name = job.class_name if job.raw is None else None
        if not (handler := self._handlers.get(name)):
            # Retried, since the next deploy may bring the handler.
            raise LookupError(f"this worker has no handler for {name or 'raw entries'}")
        if inspect.iscoroutinefunction(handler):
            return await handler(job)
        in_context = contextvars.copy_context().run
        output = await asyncio.get_running_loop().run_in_executor(self._threads, in_context, handler, job)
        # A lambda or a decorator may hide an async function.
        return await output if inspect.isawaitable(output) else output


def _conclude(output: object, job: Delivery) -> Outcome:
    # The work is done by now, so a mistake here must not cause another attempt.
    if output is PENDING:
        if not job.token:
            raise Abort("the handler returned PENDING, but the route has no `pending_timeout`")
        return Outcome("pending")
    try:
        return returned(output)
    except InvalidError as error:
        raise Abort(f"the handler ran, but its return value is not JSON: {error}") from error
