"""Finds Redis's primary and opens connections to it. It also keeps Redis's clock and its health."""

import asyncio
import logging
import ssl
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, UnixDomainSocketConnection
from redis.exceptions import RedisError

from bridge.config.model import RedisTLS
from bridge.config.redis_url import Endpoint, RedisURL
from bridge.errors import ConfigError, RedisUnavailableError
from bridge.store.attendance import Attendance
from bridge.tally import Tally

_SENTINEL_TIMEOUT = 0.5
_LOG_EVERY = 10.0
_NO_CLUSTER = (
    "Redis Cluster is not supported, since Resque's keys span its slots; use one primary or Sentinel"
)


class UnsupportedRedisError(RedisUnavailableError):
    """Waiting will not help."""


class _TlsConnection(SSLConnection):
    async def disconnect(self, *arguments: Any, **options: Any) -> None:
        # TLS waits for the peer's goodbye, which a hung Redis never sends; a blocked reader would wait too.
        if self._writer:
            self._writer.transport.abort()
        await super().disconnect(*arguments, **options)


class Server:
    def __init__(
        self, url: RedisURL, tls: RedisTLS | None, replicas: int | None, log: logging.Logger, tally: Tally
    ) -> None:
        self.url = url
        #: The fewest replicas that must confirm a write.
        self.replicas = int(bool(url.sentinels)) if replicas is None else replicas
        self._attendance = (
            defaultdict[str, Attendance](Attendance) if url.sentinels and replicas is None else None
        )
        #: Goes up when every open connection has become suspect.
        self.epoch = 0
        #: Connections that sit in a blocking command, and so would not notice.
        self.blocked: set[AbstractConnection] = set()
        self.failing_since: float | None = None
        self._tls = tls or RedisTLS()
        self._log = log
        self._tally = tally
        self._sentinels = list(url.sentinels)
        self._primary: Endpoint | None = None
        self._clock_offset = 0.0
        self._logged: dict[str, float] = {}
        self._owes_good_news = False
        if tls:
            _check_tls_files(tls)

    def now(self) -> float:
        """Unix time by Redis's clock."""
        return time.time() + self._clock_offset

    def set_clock(self, now: float, asked_at: float) -> None:
        """Redis read `now` at some moment since `asked_at`, so a slow reply changes little."""
        self._clock_offset = min(max(self._clock_offset, now - time.time()), now - asked_at)

    async def connect(self) -> AbstractConnection:
        primary = await self._ask_sentinels() if self._sentinels else self.url.server
        connection = self._connection(primary)
        asked_at = time.time()
        try:
            await connection.send_packed_command(connection.pack_commands([("HELLO", 2), ("TIME",)]))
            _check_hello(await connection.read_response())
            seconds, microseconds = await connection.read_response()
        except BaseException as error:
            await connection.disconnect(nowait=True)
            if isinstance(error, RedisError) and "cluster mode" in str(error):
                raise UnsupportedRedisError(_NO_CLUSTER) from None
            raise
        self.set_clock(int(seconds) + int(microseconds) / 1e6, asked_at)
        # Only now: a Sentinel that lags names the old primary, which is no reason to leave the new one.
        former, self._primary = self._primary, primary
        if former not in (None, primary):
            self._log.warning("Redis has a new primary", extra={"fields": {"primary": str(primary)}})
            await self.distrust_connections()
        return connection

    async def replicas_to_wait_for(self, connection: AbstractConnection) -> int:
        if self._attendance is None:
            return self.replicas
        attendance = self._attendance[_address(connection)]
        if attendance.is_stale:
            await connection.send_command("ROLE")
            attendance.count(await connection.read_response())
        return max(self.replicas, attendance.expected)

    async def make_do_with(self, connection: AbstractConnection, confirmed: int) -> bool:
        """Whether fewer replicas than were waited for will do: the others are away, not promoted."""
        if self._attendance is None or confirmed < self.replicas:
            return False
        address = _address(connection)
        views = await asyncio.gather(*(self._vouches(sentinel, address) for sentinel in self._sentinels))
        if False in views or 2 * views.count(True) <= len(views):
            return False
        self._attendance[address].expected = confirmed
        return True

    async def distrust_connections(self) -> None:
        self.epoch += 1
        for connection in list(self.blocked):
            await connection.disconnect(nowait=True)

    def succeeded(self) -> None:
        self.failing_since = None
        if self._owes_good_news:
            self._owes_good_news = False
            self._log.info("Redis answers again")

    def failed(self, reason: str) -> None:
        self.failing_since = self.failing_since or time.monotonic()
        self._owes_good_news |= self.complain(reason)

    def complain(self, reason: str) -> bool:
        """Counts a fault, and logs it unless it did so lately."""
        self._tally.redis_errors += 1
        now = time.monotonic()
        self._logged = {text: at for text, at in self._logged.items() if at > now - _LOG_EVERY}
        if reason in self._logged:
            return False
        self._logged[reason] = now
        self._log.error("Redis error", extra={"fields": {"redis": str(self.url), "reason": reason}})
        return True

    async def _ask_sentinels(self) -> Endpoint:
        faults = []
        for sentinel in list(self._sentinels):
            try:
                if address := await self._ask(sentinel, "get-master-addr-by-name"):
                    return replace(self.url.server, host=address[0].decode(), port=int(address[1]))
                faults.append(f"{sentinel} knows no master named {self.url.master_name}")
            except (RedisError, OSError) as error:
                faults.append(f"{sentinel}: {str(error) or 'no answer'}")
            self._ask_last(sentinel)
        raise RedisUnavailableError(f"no Sentinel named a primary ({'; '.join(sorted(faults))})")

    async def _vouches(self, sentinel: Endpoint, address: str) -> bool | None:
        """Whether it has that primary, and no failover in view. None if it does not answer."""
        try:
            reply = [field.decode() for field in await self._ask(sentinel, "master")]
        except (RedisError, OSError) as error:
            self.complain(f"Sentinel {sentinel}: {str(error) or 'no answer'}")
            return None
        view = dict(zip(reply[::2], reply[1::2], strict=True))
        troubled = {"s_down", "failover_in_progress"} & set(view["flags"].split(","))
        return f"{view['ip']}:{view['port']}" == address and not troubled

    async def _ask(self, sentinel: Endpoint, question: str) -> Any:
        connection = self._connection(sentinel)
        try:
            async with asyncio.timeout(_SENTINEL_TIMEOUT):
                await connection.send_command("SENTINEL", question, self.url.master_name)
                return await connection.read_response()
        finally:
            await connection.disconnect(nowait=True)

    def doubt_sentinel(self) -> None:
        """The primary it named is no good. It may be cut off from the others, so ask another first."""
        if self._sentinels:
            self._ask_last(self._sentinels[0])

    def _ask_last(self, sentinel: Endpoint) -> None:
        self._sentinels.remove(sentinel)
        self._sentinels.append(sentinel)

    def _connection(self, endpoint: Endpoint) -> AbstractConnection:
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
            ssl_ca_certs=self._tls.ca,
            ssl_certfile=self._tls.cert,
            ssl_keyfile=self._tls.key,
            ssl_cert_reqs="required" if self._tls.verify else "none",
            ssl_check_hostname=self._tls.verify,
            **options,
        )


def _address(connection: AbstractConnection) -> str:
    assert isinstance(connection, Connection)
    return f"{connection.host}:{connection.port}"


def _check_hello(reply: list[Any]) -> None:
    hello = dict(zip(reply[::2], reply[1::2], strict=True))
    version = hello[b"version"].decode()
    if hello[b"mode"] == b"cluster":
        raise UnsupportedRedisError(_NO_CLUSTER)
    if hello[b"mode"] == b"sentinel":
        raise UnsupportedRedisError("that address is a Sentinel; write redis+sentinel://host:port/mymaster")
    if int(version.partition(".")[0]) < 7:
        raise UnsupportedRedisError(f"Redis 7.0 or newer is needed, and this is {version}")
    if hello[b"role"] != b"master":
        raise RedisUnavailableError("Redis is a read-only replica")


def _check_tls_files(tls: RedisTLS) -> None:
    try:
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key)
    except OSError as error:
        raise ConfigError(f"redis_tls: cannot load the files: {error}") from None
