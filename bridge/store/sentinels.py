"""Asks the Sentinels which Redis is the primary."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from redis.exceptions import RedisError

from bridge.config.model import RedisTLS
from bridge.config.redis_url import Endpoint, RedisURL
from bridge.errors import RedisUnavailableError
from bridge.store.connection import new_connection

_TIMEOUT = 0.5


class _View(NamedTuple):
    """What one Sentinel says of the primary."""

    address: str
    #: Goes up with each failover.
    epoch: int
    #: Those that are down included.
    replicas: int
    is_down: bool
    failing_over: bool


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
        views = await self._views(self._complain)
        calm = all(view.address == address and not (view.is_down or view.failing_over) for view in views)
        return calm and self._are_most(views)

    async def rule_out_failover(self, address: str) -> int:
        """Raises if any sees one from that primary. Returns how many replicas must confirm to settle it.

        A Sentinel that is silent may be the one that is failing over, and has promoted a replica.
        """
        views = await self._views(lambda fault: None)
        if _show_failover(views, address):
            raise RedisUnavailableError("Sentinel is replacing Redis's primary")
        # Without most of them, nobody could vouch for a replica that is merely down, and writes would stop.
        if len(views) < len(self._order) and self._are_most(views):
            return max(view.replicas for view in views)
        return 0

    def _are_most(self, views: list[_View]) -> bool:
        return 2 * len(views) > len(self._order)

    async def _views(self, complain: Callable[[str], object]) -> list[_View]:
        """Of the Sentinels that answer."""

        async def view_of(sentinel: Endpoint) -> _View | None:
            try:
                reply = [field.decode() for field in await self._ask(sentinel, "master")]
            except (RedisError, OSError) as error:
                complain(f"Sentinel {sentinel}: {str(error) or 'no answer'}")
                return None
            fields = dict(zip(reply[::2], reply[1::2], strict=True))
            address, flags = f"{fields['ip']}:{fields['port']}", fields["flags"].split(",")
            epoch, replicas = int(fields["config-epoch"]), int(fields["num-slaves"])
            return _View(address, epoch, replicas, "s_down" in flags, "failover_in_progress" in flags)

        return [view for view in await asyncio.gather(*map(view_of, self._order)) if view]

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


def _show_failover(views: list[_View], address: str) -> bool:
    """Whether any is failing over from that primary, or has. One that lags is ignored."""
    if any(view.failing_over and view.address == address for view in views):
        return True
    newest = max((view.epoch for view in views), default=0)
    # Until its failover ends, a Sentinel's view has the old address beside the new epoch.
    latest = [view for view in views if view.epoch == newest]
    return bool(latest) and not any(view.address == address or view.failing_over for view in latest)
