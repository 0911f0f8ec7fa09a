"""Listens for gRPC: the gateway, with standard health and reflection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import grpc

from bridge.config.fields import Address
from bridge.config.model import ServerTLS
from bridge.errors import StartupError
from bridge.gateway.grpc import SERVICE, GrpcGateway
from bridge.gateway.grpc_standard import Health, reflection_handler
from bridge.gateway.limits import HEAD_BYTES, HEAD_TIME


class GrpcListener:
    def __init__(
        self,
        gateway: GrpcGateway,
        check_ready: Callable[[], Awaitable[None]],
        address: Address,
        tls: ServerTLS | None,
        max_request_bytes: int,
    ) -> None:
        self.address = address
        self.health = Health(check_ready)
        self._grace = 0.0
        self._credentials = tls and grpc.ssl_server_credentials(
            [(tls.key.read_pem("tls.key"), tls.cert.read_pem("tls.cert"))],
            tls.client_ca.read_pem("tls.client_ca") if tls.client_ca else None,
            require_client_auth=tls.client_ca is not None,
        )
        options = {
            # Otherwise a second server shares the port without a word.
            "grpc.so_reuseport": 0,
            "grpc.max_receive_message_length": max_request_bytes,
            "grpc.max_metadata_size": HEAD_BYTES,
            "grpc.absolute_max_metadata_size": HEAD_BYTES,
            "grpc.server_handshake_timeout_ms": int(HEAD_TIME * 1000),
            "grpc.max_concurrent_streams": 1000,
        }
        self._server = grpc.aio.server(options=list(options.items()))
        ours = grpc.method_handlers_generic_handler(SERVICE, gateway.handlers())
        self._server.add_generic_rpc_handlers([ours, self.health.handler(), reflection_handler()])

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        try:
            if self._credentials:
                port = self._server.add_secure_port(str(self.address), self._credentials)
            else:
                port = self._server.add_insecure_port(str(self.address))
        except RuntimeError:
            raise StartupError(f"cannot listen for gRPC on {self.address}: is the port in use?") from None
        self.address = Address(self.address.host, port)
        await self._server.start()
        informing = asyncio.create_task(self.health.keep_watchers_informed())
        try:
            yield
        finally:
            informing.cancel()
            await self._server.stop(self._grace)

    def limit_shutdown(self, seconds: float) -> None:
        """How long calls in flight get once it stops listening."""
        self._grace = seconds
