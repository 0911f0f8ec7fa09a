"""Asks the Sentinels which Redis is the primary."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from redis.exceptions import RedisError

from bridge.config.model import RedisTLS
from bridge.config.redis_url import Endpoint, RedisURL
from bridge.errors import RedisUnavailableError
from bridge.store.connection import new_connection

_TIMEOUT = 0.5


class Sentinels:
    def __init__(self, url: RedisURL, tls: RedisTLS, complain: Callable[[str], object]) -> None:
        self._url = url
        self._tls = tls
        self._complain = complain
        self._order = list(url.sentinels)

    async def primary(self) -> Endpoint:
        faults = []
        for sentinel in list(self._order):
            try:
                if address := await self._ask(sentinel, "get-master-addr-by-name"):
                    return replace(self._url.server, host=address[0].decode(), port=int(address[1]))
                faults.append(f"{sentinel} knows no master named {self._url.master_name}")
            except (RedisError, OSError) as error:
                faults.append(f"{sentinel}: {str(error) or 'no answer'}")
            self._ask_last(sentinel)
        raise RedisUnavailableError(f"no Sentinel named a primary ({'; '.join(sorted(faults))})")

    async def vouch_for(self, address: str) -> bool:
        """Whether most have that primary, and none that answers sees a failover."""
        views = await asyncio.gather(*(self._vouches(sentinel, address) for sentinel in self._order))
        return False not in views and 2 * views.count(True) > len(views)

    async def _vouches(self, sentinel: Endpoint, address: str) -> bool | None:
        """Whether it has that primary, and no failover in view. None if it does not answer."""
        try:
            reply = [field.decode() for field in await self._ask(sentinel, "master")]
        except (RedisError, OSError) as error:
            self._complain(f"Sentinel {sentinel}: {str(error) or 'no answer'}")
            return None
        view = dict(zip(reply[::2], reply[1::2], strict=True))
        troubled = {"s_down", "failover_in_progress"} & set(view["flags"].split(","))
        return f"{view['ip']}:{view['port']}" == address and not troubled

    async def _ask(self, sentinel: Endpoint, question: str) -> Any:
        connection = new_connection(sentinel, self._tls)
        try:
            async with asyncio.timeout(_TIMEOUT):
                await connection.send_command("SENTINEL", question, self._url.master_name)
                return await connection.read_response()
        finally:
            await connection.disconnect(nowait=True)

    def doubt(self) -> None:
        """The primary it named is no good. It may be cut off from the others, so ask another first."""
        self._ask_last(self._order[0])

    def _ask_last(self, sentinel: Endpoint) -> None:
        self._order.remove(sentinel)
        self._order.append(sentinel)
