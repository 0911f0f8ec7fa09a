"""Listens for HTTP, on uvicorn."""

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import AsyncIterator
from functools import partial

import uvicorn
from starlette.types import ASGIApp

from bridge.config.fields import Address
from bridge.config.model import ServerTLS
from bridge.config.tls import load_authority, load_identity
from bridge.errors import StartupError
from bridge.gateway.connection import Connection
from bridge.gateway.http import HttpGateway
from bridge.gateway.shortcut import GatewayConnection


class HttpListener:
    def __init__(
        self, app: ASGIApp, gateway: HttpGateway | None, address: Address, tls: ServerTLS | None
    ) -> None:
        self.address = address
        context = tls_context(tls) if tls else None
        config = uvicorn.Config(
            app,
            http=partial(GatewayConnection, gateway) if gateway else Connection,  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ssl_context_factory=(lambda *_: context) if context else None,
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._server.lifespan = config.lifespan_class(config)

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Uses uvicorn's start-up and shutdown but not its main loop, which would take over signals."""
        host, port = self.address.host, self.address.port
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            sock = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
        except OSError as error:
            raise StartupError(f"cannot listen for HTTP on {self.address}: {error.strerror}") from None
        self.address = Address(host, sock.getsockname()[1])
        await self._server.on_tick(0)
        await self._server.startup([sock])
        ticking = asyncio.create_task(self._tick())
        try:
            yield
        finally:
            await self._server.shutdown()
            ticking.cancel()

    def limit_shutdown(self, seconds: float) -> None:
        """How long requests in flight get once it stops listening."""
        self._server.config.timeout_graceful_shutdown = seconds  # type: ignore[assignment]

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self._server.on_tick(0)
            now = time.monotonic()
            for connection in list(self._server.server_state.connections):
                assert isinstance(connection, Connection)
                connection.enforce_time_limits(now)


def tls_context(tls: ServerTLS) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_identity(context, "tls", tls.cert, tls.key)
    if tls.client_ca:
        load_authority(context, "tls.client_ca", tls.client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context
