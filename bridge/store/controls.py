"""What an operator does to routes and their held jobs."""

from collections.abc import Sequence

from bridge.store.script import Script
from bridge.store.store import Store

_PAUSE = Script("pause")
_RETRY_NOW = Script("retry_now")
_RELEASE = Script("release")
_UNTRACK = Script("untrack")


async def set_paused(store: Store, route: str, paused: bool) -> None:
    await store.run(_PAUSE, {"route": route, "paused": paused}, confirm=True)


async def retry_now(store: Store, route: str, queues: Sequence[str], job_id: str | None) -> int:
    """Makes one waiting retry due, or all of them. Returns how many."""
    found = 0
    for queue in queues:
        cursor = None
        while cursor != b"0":
            params = {
                "route": route,
                "queue": queue,
                "cursor": (cursor or b"0").decode(),
                "id": job_id or "*",
            }
            cursor, count = await store.run(_RETRY_NOW, params)
            found += count
    return found


async def release(store: Store, queue: str) -> tuple[int, int]:
    """Puts held jobs back on their queue. Returns how many, and how many stay under a live lease."""
    total, dealt_with, left = 0, 1, 1
    while dealt_with and left:
        dealt_with, released, left = await store.run(_RELEASE, {"queue": queue}, confirm=True)
        total += released
    seen = 0
    while seen >= 0:
        seen = await store.run(_UNTRACK, {"queue": queue, "seen": seen}, confirm=True)
    return total, left
