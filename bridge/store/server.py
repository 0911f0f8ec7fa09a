"""Finds Redis's primary and opens connections to it. It also keeps Redis's clock and its health."""

import logging
import time
from collections import defaultdict
from typing import Any

from redis.asyncio.connection import AbstractConnection, Connection
from redis.exceptions import RedisError

from bridge.config.model import RedisTLS
from bridge.config.redis_url import Endpoint, RedisURL
from bridge.config.tls import check_client_files
from bridge.errors import RedisUnavailableError
from bridge.store.attendance import Attendance
from bridge.store.connection import new_connection
from bridge.store.sentinels import Sentinels
from bridge.tally import Tally

_LOG_EVERY = 10.0
_NO_CLUSTER = (
    "Redis Cluster is not supported, since Resque's keys span its slots; use one primary or Sentinel"
)


class UnsupportedRedisError(RedisUnavailableError):
    """Waiting will not help."""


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
        self.sentinels = Sentinels(url, self._tls, self.complain) if url.sentinels else None
        self._primary: Endpoint | None = None
        self._clock_offset = 0.0
        self._logged: dict[str, float] = {}
        self._owes_good_news = False
        if tls:
            check_client_files("redis_tls", tls)

    def now(self) -> float:
        """Unix time by Redis's clock."""
        return time.time() + self._clock_offset

    def set_clock(self, now: float, asked_at: float) -> None:
        """Redis read `now` at some moment since `asked_at`, so a slow reply changes little."""
        self._clock_offset = min(max(self._clock_offset, now - time.time()), now - asked_at)

    async def connect(self) -> AbstractConnection:
        primary = await self.sentinels.primary() if self.sentinels else self.url.server
        connection = new_connection(primary, self._tls)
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
        attendance = self._attendance[address := _address(connection)]
        if attendance.is_stale:
            await connection.send_command("ROLE")
            role = await connection.read_response()
            # In this order, a failover that the Sentinels do not see yet began after the count.
            if attendance.is_blind and self.sentinels:
                suspected = await self.sentinels.rule_out_failover(address)
                attendance.expected = max(attendance.expected, suspected)
            attendance.count(role)
        return max(self.replicas, attendance.expected)

    async def keep_counting_replicas(self, connection: AbstractConnection) -> None:
        """Between writes, so that the next one need not ask the Sentinels."""
        if self._attendance and not self._attendance[_address(connection)].is_blind:
            await self.replicas_to_wait_for(connection)

    async def make_do_with(self, connection: AbstractConnection, confirmed: int) -> bool:
        """Whether fewer replicas than were waited for will do: the others are away, not promoted."""
        if self._attendance is None or confirmed < self.replicas:
            return False
        address = _address(connection)
        if not (self.sentinels and await self.sentinels.vouch_for(address)):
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
