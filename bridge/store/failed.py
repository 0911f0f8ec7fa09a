"""Reads Resque's failed lists, and finds entries by content, since resque-web shifts their positions.

Removing an entry only ever moves others towards the head. So a walk towards the head may see an
entry twice, but misses none.
"""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from bridge.store.failed_entry import FailedEntry
from bridge.store.script import Script
from bridge.store.store import Store

_READ = Script("failed_read")
END = 2**40


class Page(NamedTuple):
    entries: list[FailedEntry]
    #: How many of them one script may change: fewer, the deeper in a long list they lie.
    at_once: int


async def failed_lists(store: Store) -> dict[str, int]:
    """The lengths of the lists of both backends."""
    return {name.decode(errors="replace"): length for name, length in await store.run(_READ, {})}


async def newest_first(store: Store, name: str, start: int = END) -> AsyncIterator[list[FailedEntry]]:
    while start >= 0 and (page := (await read_page(store, name, start, -1)).entries):
        yield page
        start = page[-1].position - 1


async def walk(
    store: Store, lists: Iterable[str], place: tuple[str, int] | None
) -> AsyncIterator[FailedEntry]:
    """The entries of one list after another, each newest first, from a list's name and a position in it."""
    first, start = place or ("failed", END)
    for name in sorted(lists, key=_list_order):
        if _list_order(name) >= _list_order(first):
            async for page in newest_first(store, name, start if name == first else END):
                for entry in page:
                    yield entry


def _list_order(name: str) -> tuple[bool, str]:
    return name != "failed", name


async def find(store: Store, digest: str, position: int) -> FailedEntry | None:
    for name in await failed_lists(store):
        async for page in newest_first(store, name, position):
            if entry := next((entry for entry in page if entry.digest == digest), None):
                return entry
    return None


async def read_page(store: Store, name: str, start: int, step: int) -> Page:
    first, texts, at_once = await store.run(_READ, {"list": name, "from": start, "step": step})
    return Page([FailedEntry(name, first + step * n, text) for n, text in enumerate(texts)], at_once)
