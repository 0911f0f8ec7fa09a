"""redis-py's connections, set up for us."""

from typing import Any

from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, UnixDomainSocketConnection

from bridge.config.model import RedisTLS
from bridge.config.redis_url import Endpoint


class _TlsConnection(SSLConnection):
    async def disconnect(self, *arguments: Any, **options: Any) -> None:
        # TLS waits for the peer's goodbye, which a hung Redis never sends; a blocked reader would wait too.
        if self._writer:
            self._writer.transport.abort()
        await super().disconnect(*arguments, **options)


def new_connection(endpoint: Endpoint, tls: RedisTLS) -> AbstractConnection:
    # A bare connection never retries, unlike redis-py's client, whose retry could double a job.
    options: dict[str, Any] = {
        "db": endpoint.db,
        "username": endpoint.username,
        "password": endpoint.password,
        "protocol": 2,
        "driver_info": None,
        "socket_timeout": None,
        "socket_connect_timeout": None,
    }
    if endpoint.path:
        return UnixDomainSocketConnection(path=endpoint.path, **options)
    options |= {"host": endpoint.host, "port": endpoint.port}
    if not endpoint.tls:
        return Connection(**options)
    return _TlsConnection(
        ssl_ca_certs=tls.ca,
        ssl_certfile=tls.cert,
        ssl_keyfile=tls.key,
        ssl_cert_reqs="required" if tls.verify else "none",
        ssl_check_hostname=tls.verify,
        **options,
    )
