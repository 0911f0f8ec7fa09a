"""Resque's failed lists, read and changed by content, since resque-web shifts their positions.

Removing an entry only ever moves others towards the head. So a walk towards the head may see an
entry twice, but misses none.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from itertools import batched
from typing import NamedTuple

import msgspec

from bridge.store.failed_entry import FailedEntry
from bridge.store.script import Script
from bridge.store.store import Store

_READ = Script("failed_read")
_REMOVE = Script("failed_remove")
END = 2**40
_WENT, _MISSED = 1, 0


class Progress(msgspec.Struct):
    scanned: int = 0
    matched: int = 0
    done: int = 0
    #: Matches that cannot be retried, or that resque-web has retried already. Not in `matched`.
    skipped: int = 0
    finished: bool = False


class _Page(NamedTuple):
    entries: list[FailedEntry]
    #: How many of them one script may remove: fewer, the deeper in a long list they lie.
    at_once: int


async def failed_lists(store: Store) -> dict[str, int]:
    """The lengths of the lists of both backends."""
    return {name.decode(errors="replace"): length for name, length in await store.run(_READ, {})}


async def newest_first(store: Store, name: str, start: int = END) -> AsyncIterator[list[FailedEntry]]:
    while start >= 0 and (page := (await _read(store, name, start, -1)).entries):
        yield page
        start = page[-1].position - 1


async def find(store: Store, digest: str, position: int) -> FailedEntry | None:
    for name in await failed_lists(store):
        async for page in newest_first(store, name, position):
            if entry := next((entry for entry in page if entry.digest == digest), None):
                return entry
    return None


async def remove_one(store: Store, entry: FailedEntry, retry: bool) -> bool:
    """False if it has gone meanwhile, or its queue refuses it."""
    sweep = _sweep_back(store, entry.list_name, Counter([entry.digest]), retry, entry.position)
    return any([removed async for removed in sweep])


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
    return entry.entry_to_retry(entry.queue in store.routed_queues, store.server.now())


async def _sweep_forward(store: Store, name: str, wanted: Counter[str], retry: bool) -> AsyncIterator[int]:
    start = 0
    while wanted and (page := await _read(store, name, start, 1)).entries:
        removed, _ = await _remove(store, page, wanted, retry)
        start += len(page.entries) - removed
        yield removed


async def _sweep_back(
    store: Store, name: str, wanted: Counter[str], retry: bool, start: int = END
) -> AsyncIterator[int]:
    while wanted and start >= 0 and (page := await _read(store, name, start, -1)).entries:
        removed, missed = await _remove(store, page, wanted, retry)
        # A miss means that someone else changed the list, so this part is read again.
        start = page.entries[0].position if missed else page.entries[-1].position - 1
        yield removed


async def _read(store: Store, name: str, start: int, step: int) -> _Page:
    first, texts, at_once = await store.run(_READ, {"list": name, "from": start, "step": step})
    return _Page([FailedEntry(name, first + step * n, text) for n, text in enumerate(texts)], at_once)


async def _remove(store: Store, page: _Page, wanted: Counter[str], retry: bool) -> tuple[int, bool]:
    """Takes what it finds out of `wanted`. Returns how many went, and whether it missed any."""
    chosen, seen = [], Counter[str]()
    for entry in page.entries:
        seen[entry.digest] += 1
        if seen[entry.digest] <= wanted[entry.digest]:
            chosen.append(entry)
    removed, missed = 0, False
    for batch in batched(chosen, page.at_once, strict=False):
        # Going towards the tail, each batch has moved up by what went before it.
        shift = removed if batch[0].position > chosen[0].position else 0
        items = [
            {"position": entry.position - shift, "digest": entry.digest}
            | ({"queue": entry.queue} if retry else {})
            for entry in batch
        ]
        jobs = [job for entry in batch if retry and (job := entry_to_retry(store, entry))]
        verdicts = await store.run(_REMOVE, {"list": batch[0].list_name, "items": items}, *jobs, confirm=True)
        removed += verdicts.count(_WENT)
        for entry, verdict in zip(batch, verdicts, strict=True):
            if verdict == _MISSED:
                missed = True
            elif wanted[entry.digest] > 1:
                wanted[entry.digest] -= 1
            else:
                del wanted[entry.digest]
    return removed, missed
