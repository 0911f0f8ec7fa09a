"""The running service: start-up, signals and shutdown."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from starlette.routing import BaseRoute

from bridge.admin.api import AdminApi
from bridge.admin.dashboard import dashboard_routes
from bridge.admin.health import Health
from bridge.admin.metrics import Metrics
from bridge.admin.openapi import openapi_route
from bridge.config.model import Config
from bridge.errors import ConfigError, RedisUnavailableError
from bridge.gateway.admission import Admission
from bridge.gateway.auth import Auth
from bridge.gateway.follow_up import FollowUp
from bridge.gateway.http import HttpGateway
from bridge.gateway.http_listener import HttpListener
from bridge.gateway.web import web_app
from bridge.store.server import UnsupportedRedisError
from bridge.store.store import PATIENCE, Store
from bridge.store.upkeep import Upkeep
from bridge.worker.routes import Routes

if TYPE_CHECKING:
    from bridge.gateway.grpc_listener import GrpcListener
    from bridge.tracing import Tracing

type Role = Literal["all", "gateway", "worker"]


class Service:
    """Making one, inside the event loop, finds every fault of the configuration before anything listens."""

    def __init__(self, config: Config, role: Role) -> None:
        # Before any library starts a thread, since threads inherit it.
        _stop_threads_preempting()
        self.store = Store(config)
        self._config = config
        self._role = role
        self._upkeep = Upkeep(self.store)
        self._health = Health(self.store)
        self._stop = asyncio.Event()
        self._admission: Admission | None = None
        self._follow_up = FollowUp(self._upkeep)
        self.grpc: GrpcListener | None = None

        auth = Auth(config, gateway=role != "worker")
        self._tracing = tracing = self._start_tracing()
        self.routes = Routes(self._upkeep, tracing) if role != "gateway" else None
        pages: list[BaseRoute] = [*self._health.routes(), Metrics(self.store, auth).route()]
        gateway = None
        if role != "worker":
            self._admission = admission = Admission(self.store, tracing)
            gateway = HttpGateway(auth, admission, self._follow_up)
            pages += [
                *gateway.routes(),
                *AdminApi(self.store, auth).routes(),
                *dashboard_routes(),
                openapi_route(),
            ]
            if config.grpc:
                # A large library, so it is loaded only when used.
                from bridge.gateway import grpc, grpc_listener

                self.grpc = grpc_listener.GrpcListener(
                    grpc.GrpcGateway(auth, admission, self._follow_up),
                    self._health.check_ready,
                    config.grpc,
                    config.tls,
                    admission.max_request_bytes,
                )
        self.http = HttpListener(web_app(pages), gateway, config.http, config.tls)

    async def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Serves until SIGTERM or SIGINT. A second signal cuts the grace short."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_signal)
        _raise_file_limit()
        listeners = [listener for listener in (self.http, self.grpc) if listener]
        async with self.store, contextlib.AsyncExitStack() as exits:
            await self._greet_redis()
            await exits.enter_async_context(self._upkeep)
            if self._admission:
                exits.push_async_callback(self._admission.writer.drain)
            for listener in listeners:
                await exits.enter_async_context(listener.listening())
            # The listeners outlast the routes, to answer health checks and long jobs meanwhile.
            async with self.routes.running() if self.routes else contextlib.nullcontext():
                self._announce()
                on_ready()
                # Start-up's objects live for ever; the collector need not walk them again and again.
                gc.freeze()
                await self._stop.wait()
                deadline = time.monotonic() + self._config.shutdown_grace
                await self._stop_intake()
            for listener in listeners:
                listener.limit_shutdown(min(max(deadline - time.monotonic(), 1.0), PATIENCE + 0.5))
        if self._tracing:
            self._tracing.close()
        self.store.log.info("stopped")

    def _on_signal(self) -> None:
        if self._stop.is_set() and self.routes:
            self.routes.stop(0)
        self._stop.set()

    async def _stop_intake(self) -> None:
        self.store.log.info("stopping", extra={"fields": {"grace": float(self._config.shutdown_grace)}})
        self._health.draining = True
        self._follow_up.tracking.stop_waiting()
        if self._admission:
            self._admission.draining = True
        if self.routes:
            self.routes.stop(self._config.shutdown_grace)
        if self.grpc:
            await self.grpc.health.servicer.enter_graceful_shutdown()

    async def _greet_redis(self) -> None:
        try:
            await self.store.ping()
        except UnsupportedRedisError as error:
            raise ConfigError(f"redis: {error}") from None
        except RedisUnavailableError:
            pass  # It is in the log. The service answers 503 until Redis is there.

    def _announce(self) -> None:
        fields = {"role": self._role, "http": str(self.http.address), "redis": str(self.store.server.url)}
        if self.grpc:
            fields["grpc"] = str(self.grpc.address)
        if self.routes:
            fields["routes"] = ",".join(self._config.routes)
        self.store.log.info("listening", extra={"fields": fields})

    def _start_tracing(self) -> Tracing | None:
        asked = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
        if disabled or os.environ.get(asked[0]) == "none" or not any(map(os.environ.get, asked)):
            return None
        try:
            from bridge import tracing
        except ModuleNotFoundError:
            self.store.log.warning("no spans are exported: install resque-bridge with its `otel` extra")
            return None
        return tracing.Tracing()


def _stop_threads_preempting() -> None:
    """grpcio's and pyreqwest's threads hand work to the event loop, and only one of them can hold the GIL.

    By default a woken thread takes the core at once, only to wait for that lock. Linux's batch
    policy lets the running one finish, and gives the process the same share of the CPU.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _raise_file_limit() -> None:
    """Each delivery in flight is a socket, and many systems start processes with room for 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 20)), hard))
