"""One connection to Redis, with time limits. It reconnects when next used, and never sends anything twice."""

import asyncio
import contextlib
from typing import Any

import hiredis
import msgspec
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, RedisError, ResponseError

from bridge.errors import RedisUnavailableError
from bridge.store.script import Script
from bridge.store.server import Server, UnsupportedRedisError

TIMEOUT = 2.0
_WAIT_MS = 1000
# Refusals that a failover, or a little time, may end.
_PASSING = ("READONLY", "MASTERDOWN", "NOREPLICAS", "BUSY", "UNBLOCKED")
_NO_REPLY: Any = object()
_encode = msgspec.json.Encoder().encode


class RefusedError(RedisUnavailableError):
    """Redis answered with an error, which sending the same again at once would not mend."""


class UnconfirmedError(RedisUnavailableError):
    """The primary ran the script, but too few replicas have the result, so a failover could undo it."""


class UnansweredError(RedisUnavailableError):
    """The command went out and no reply came, so Redis may have run it."""


class Link:
    """For one caller at a time."""

    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._namespace = namespace
        self._connection: AbstractConnection | None = None
        self._epoch = 0

    async def run(
        self, script: Script, params: object, *entries: bytes, confirm: bool = False, timeout: float = TIMEOUT
    ) -> Any:
        """Runs a script. With `confirm`, returns only once the replicas hold what it wrote."""
        arguments = (0, self._namespace, _encode(params), *entries)
        return await self._exchange((b"EVALSHA", script.sha, *arguments), timeout, script, confirm)

    async def call(self, *command: str | bytes | int) -> Any:
        return await self._exchange(command, TIMEOUT)

    async def block(self, *command: str | bytes | int, seconds: float) -> Any:
        """Sends a command that blocks for up to `seconds`."""
        return await self._exchange(command, TIMEOUT, blocks_for=seconds)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    async def _exchange(
        self,
        command: tuple[Any, ...],
        timeout: float,
        script: Script | None = None,
        confirm: bool = False,
        blocks_for: float = 0.0,
    ) -> Any:
        server = self._server
        connection = None
        reply = _NO_REPLY
        try:
            async with asyncio.timeout(timeout) as limit:
                connection = await self._open()
                if blocks_for:
                    server.blocked.add(connection)
                    limit.reschedule(asyncio.get_running_loop().time() + blocks_for + timeout)
                replicas = await server.replicas_to_wait_for(connection) if confirm else 0
                if script and not confirm:
                    await server.keep_counting_replicas(connection)
                try:
                    reply = await _send(connection, command, replicas)
                except NoScriptError:
                    assert script
                    reply = await _send(connection, (b"EVAL", script.source, *command[2:]), replicas)
                if replicas:
                    await self._read_confirmation(connection, replicas)
        except (RedisError, RedisUnavailableError, OSError) as error:
            fault = await self._give_up(
                error, bool(blocks_for and connection) and self._epoch != server.epoch
            )
            if reply is not _NO_REPLY:
                raise UnconfirmedError(str(fault)) from None
            if connection and not isinstance(error, ResponseError):
                raise UnansweredError(str(fault)) from None
            raise fault from None
        except asyncio.CancelledError:
            # The reply may still come, and the next caller would take it for its own.
            await self.close()
            raise
        finally:
            if blocks_for and connection:
                server.blocked.discard(connection)
        server.succeeded()
        return reply

    async def _read_confirmation(self, connection: AbstractConnection, replicas: int) -> None:
        confirmed = await connection.read_response()
        if confirmed < replicas and not await self._server.make_do_with(connection, confirmed):
            raise RedisUnavailableError(f"{confirmed} of {replicas} Redis replicas confirmed the write")

    async def _open(self) -> AbstractConnection:
        connection = self._connection
        if connection is None or self._epoch != self._server.epoch or await _hung_up(connection):
            await self.close()
            connection = self._connection = await self._server.connect()
            self._epoch = self._server.epoch
        return connection

    async def _give_up(self, error: Exception, interrupted: bool) -> RedisUnavailableError:
        server = self._server
        if isinstance(error, ResponseError) and (code := error.status_code or "") not in _PASSING:
            reason = "Redis is out of memory" if code == "OOM" else f"Redis refused a command: {error}"
            server.complain(reason)
            return RefusedError(reason)
        suspect = self._connection is not None and self._epoch == server.epoch
        await self.close()
        if isinstance(error, UnsupportedRedisError):
            return error
        if not isinstance(error, RedisUnavailableError):
            reason = "no answer in time" if isinstance(error, TimeoutError) else str(error)
            if suspect and isinstance(error, TimeoutError):
                await server.distrust_connections()
            error = RedisUnavailableError(f"Redis is unavailable: {reason}")
        if not interrupted:
            if server.sentinels:
                server.sentinels.doubt()
            server.failed(str(error))
        return error


async def _hung_up(connection: AbstractConnection) -> bool:
    """Whether Redis closed it while it was idle."""
    try:
        return not connection.is_connected or await connection.can_read()
    except RedisError:
        return True


async def _send(connection: AbstractConnection, command: tuple[Any, ...], replicas: int) -> Any:
    """With `replicas`, WAIT goes along, since it covers only the writes of its own connection."""
    packed = [hiredis.pack_command(command)]
    if replicas:
        packed.append(hiredis.pack_command((b"WAIT", replicas, _WAIT_MS)))  # type: ignore[arg-type]
    await connection.send_packed_command(packed, check_health=False)
    try:
        return await connection.read_response()
    except ResponseError:
        if replicas:
            # A demoted primary refuses WAIT too, which must not hide its READONLY.
            with contextlib.suppress(ResponseError):
                await connection.read_response()
        raise
