"""Resque's failed lists, read and changed by content, since resque-web shifts their positions.

Removing an entry only ever moves others towards the head. So a walk towards the head may see an
entry twice, but misses none.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable

import msgspec

from bridge.store.failed_entry import FailedEntry
from bridge.store.script import Script
from bridge.store.store import Store

_READ = Script("failed_read")
_REMOVE = Script("failed_remove")
END = 2**40
_TRIES = 5


class Progress(msgspec.Struct):
    scanned: int = 0
    matched: int = 0
    done: int = 0
    #: Matches that cannot be retried, or that resque-web has retried already. Not in `matched`.
    skipped: int = 0
    finished: bool = False


async def failed_lists(store: Store) -> dict[str, int]:
    """The lengths of the lists of both backends."""
    return {name.decode(errors="replace"): length for name, length in await store.run(_READ, {})}


async def newest_first(store: Store, name: str, start: int = END) -> AsyncIterator[list[FailedEntry]]:
    while start >= 0 and (page := await _read(store, name, start, -1)):
        yield page
        start = page[-1].position - 1


async def find(store: Store, digest: str, position: int) -> FailedEntry | None:
    for name in await failed_lists(store):
        async for page in newest_first(store, name, position):
            if entry := next((entry for entry in page if entry.digest == digest), None):
                return entry
    return None


async def remove_one(store: Store, entry: FailedEntry, retry: bool) -> bool:
    """False if it has gone meanwhile."""
    wanted = Counter([entry.digest])
    async for _ in _sweep_back(store, entry.list_name, wanted, retry, entry.position):
        pass
    return not wanted


async def remove_matching(
    store: Store, matches: Callable[[FailedEntry], bool], retry: bool, dry_run: bool
) -> AsyncIterator[Progress]:
    """Fixes the set of entries first, so a job that fails again meanwhile is not retried twice."""
    progress = Progress()
    wanted = {name: Counter[str]() for name in await failed_lists(store)}
    for name, digests in wanted.items():
        async for page in newest_first(store, name):
            for entry in filter(matches, page):
                if retry and (entry.fields.retried_at or entry_to_retry(store, entry) is None):
                    progress.skipped += 1
                else:
                    digests[entry.digest] += 1
                    progress.matched += 1
            progress.scanned += len(page)
            yield progress
    for name, digests in () if dry_run else wanted.items():
        # Oldest first keeps the jobs' order. The walk back finds any that a shift made it miss.
        for sweep in (_sweep_forward, _sweep_back):
            async for count in sweep(store, name, digests, retry):
                progress.done += count
                yield progress
    progress.finished = True
    yield progress


def entry_to_retry(store: Store, entry: FailedEntry) -> bytes | None:
    queue = entry.fields.queue
    return entry.entry_to_retry(isinstance(queue, str) and queue in store.routed_queues, store.server.now())


async def _sweep_forward(store: Store, name: str, wanted: Counter[str], retry: bool) -> AsyncIterator[int]:
    start = 0
    while wanted and (page := await _read(store, name, start, 1)):
        removed, _ = await _remove(store, page, wanted, retry)
        start += len(page) - removed
        yield removed


async def _sweep_back(
    store: Store, name: str, wanted: Counter[str], retry: bool, start: int = END
) -> AsyncIterator[int]:
    tries = 0
    while wanted and start >= 0 and (page := await _read(store, name, start, -1)):
        removed, missed = await _remove(store, page, wanted, retry)
        # A miss is a shift, which a new read mends, or a queue of the wrong type, which it does not.
        tries = tries + 1 if missed and tries < _TRIES else 0
        start = page[0].position if tries else page[-1].position - 1
        yield removed


async def _read(store: Store, name: str, start: int, step: int) -> list[FailedEntry]:
    first, texts = await store.run(_READ, {"list": name, "from": start, "step": step})
    return [FailedEntry(name, first + step * n, text) for n, text in enumerate(texts)]


async def _remove(
    store: Store, page: list[FailedEntry], wanted: Counter[str], retry: bool
) -> tuple[int, int]:
    """Takes what it removes out of `wanted`. Returns how many went, and how many it missed."""
    items: list[dict[str, str | int]] = []
    entries = []
    chosen = Counter[str]()
    for entry in page:
        if chosen[entry.digest] < wanted[entry.digest]:
            chosen[entry.digest] += 1
            items.append({"position": entry.position, "digest": entry.digest})
            if retry:
                items[-1]["queue"] = entry.fields.queue
                entries.append(entry_to_retry(store, entry))
    if not items:
        return 0, 0
    done = await store.run(
        _REMOVE, {"list": page[0].list_name, "items": items}, *filter(None, entries), confirm=True
    )
    for digest in (str(item["digest"]) for item, went in zip(items, done, strict=True) if went):
        wanted[digest] -= 1
        if not wanted[digest]:
            del wanted[digest]
    return sum(done), len(done) - sum(done)
