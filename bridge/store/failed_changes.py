"""Retries and deletes failed entries, while resque-web may be at work on the same list.

resque-web's Retry reads an entry by position and then writes it back by position. If the list shifts in
between, it overwrites another entry. So a bulk call shifts the list as late and as little as it can.
"""

import asyncio
import enum
from collections import Counter
from collections.abc import AsyncIterator, Callable
from itertools import batched

import msgspec

from bridge.store.failed import END, Page, failed_lists, newest_first, read_page
from bridge.store.failed_entry import FailedEntry, digest_of
from bridge.store.script import Script
from bridge.store.store import Store

_CHANGE = Script("failed_change")
_DONE, _MISSED = 1, 0


class Progress(msgspec.Struct):
    scanned: int = 0
    matched: int = 0
    done: int = 0
    #: Matches that cannot be retried, or that are marked as retried already. Not in `matched`.
    skipped: int = 0
    finished: bool = False


class _Change(enum.Enum):
    REMOVE = enum.auto()
    RETRY_AND_REMOVE = enum.auto()
    #: Leaves the entry in its place, marked as resque-web marks one.
    RETRY_AND_MARK = enum.auto()


def entry_to_retry(store: Store, entry: FailedEntry) -> bytes | None:
    return entry.entry_to_retry(entry.queue in store.routed_queues, store.server.now())


async def remove_one(store: Store, entry: FailedEntry, retry: bool) -> bool:
    """False if it has gone meanwhile, or its queue refuses it."""
    change = _Change.RETRY_AND_REMOVE if retry else _Change.REMOVE
    sweep = _Sweep(store, entry.list_name, Counter([entry.digest]), change)
    return any([count async for count in sweep.back(entry.position)])


async def remove_matching(
    store: Store, matches: Callable[[FailedEntry], bool], retry: bool, dry_run: bool
) -> AsyncIterator[Progress]:
    """Fixes the set of entries first, so a job that fails again meanwhile is not retried twice."""
    progress = Progress()
    wanted = {name: Counter[str]() for name in await failed_lists(store)}
    retried = set[str]()
    for name, digests in wanted.items():
        async for page in newest_first(store, name):
            retried.update(entry.digest for entry in page if entry.fields.retried_at)
            for entry in filter(matches, page):
                if retry and (entry.fields.retried_at or entry_to_retry(store, entry) is None):
                    progress.skipped += 1
                else:
                    digests[entry.digest] += 1
                    progress.matched += 1
            progress.scanned += len(page)
            yield progress
    for name, digests in () if dry_run else wanted.items():
        if retry:
            sweep = _Sweep(store, name, digests, _Change.RETRY_AND_MARK)
            # Oldest first keeps the jobs' order. The walk back finds any that a shift made it miss.
            for walk in (sweep.forward(), sweep.back()):
                async for count in walk:
                    progress.done += count
                    yield progress
            digests = sweep.marked
            retried.update(digests)
        while digests and await _retry_all_is_running(store, name, retried):
            yield progress
            await asyncio.sleep(0.5)
        async for count in _Sweep(store, name, digests, _Change.REMOVE).back():
            progress.done += 0 if retry else count
            yield progress
    progress.finished = True
    yield progress


async def _retry_all_is_running(store: Store, name: str, retried: set[str]) -> bool:
    """Whether neighbours were marked as retried since the last look. Adds them to `retried`."""
    found = previous = False
    new = set[str]()
    async for page in newest_first(store, name):
        for entry in page:
            if marked := bool(entry.fields.retried_at) and entry.digest not in retried:
                new.add(entry.digest)
            found, previous = found or (marked and previous), marked
    retried |= new
    return found


class _Sweep:
    """Makes one change to the entries whose digests are `wanted`. Its walks yield how many each page had."""

    def __init__(self, store: Store, name: str, wanted: Counter[str], change: _Change) -> None:
        #: The digests that marked entries now have.
        self.marked = Counter[str]()
        self._store = store
        self._name = name
        self._wanted = wanted
        self._change = change

    async def forward(self) -> AsyncIterator[int]:
        """Only for a change that removes nothing."""
        start = 0
        while self._wanted and (page := await read_page(self._store, self._name, start, 1)).entries:
            start += len(page.entries)
            yield (await self._apply(page))[0]

    async def back(self, start: int = END) -> AsyncIterator[int]:
        while (
            self._wanted
            and start >= 0
            and (page := await read_page(self._store, self._name, start, -1)).entries
        ):
            count, missed = await self._apply(page)
            # A miss means that someone else changed the list, so this part is read again.
            start = page.entries[0].position if missed else page.entries[-1].position - 1
            yield count

    async def _apply(self, page: Page) -> tuple[int, bool]:
        """Returns how many it changed, and whether it missed any."""
        wanted, chosen, seen = self._wanted, [], Counter[str]()
        for entry in page.entries:
            seen[entry.digest] += 1
            if seen[entry.digest] <= wanted[entry.digest]:
                chosen.append(entry)
        verdicts: list[int] = []
        for batch in batched(chosen, page.at_once, strict=False):
            verdicts += await self._send(batch)
        for entry, verdict in zip(chosen, verdicts, strict=True):
            if verdict != _MISSED:
                wanted[entry.digest] -= 1
                if not wanted[entry.digest]:
                    del wanted[entry.digest]
        return verdicts.count(_DONE), _MISSED in verdicts

    async def _send(self, batch: tuple[FailedEntry, ...]) -> list[int]:
        store, marks = self._store, self._change is _Change.RETRY_AND_MARK
        items, texts, marked = [], [], []
        for entry in batch:
            item: dict[str, str | int] = {"position": entry.position, "digest": entry.digest}
            if self._change is not _Change.REMOVE and (job := entry_to_retry(store, entry)):
                item["queue"] = entry.queue
                texts.append(job)
            if marks:
                marked.append(entry.marked_as_retried(store.server.now()))
                texts.append(marked[-1])
            items.append(item)
        params = {"list": self._name, "items": items, "marks": marks}
        verdicts: list[int] = await store.run(_CHANGE, params, *texts, confirm=True)
        self.marked.update(digest_of(text) for text, v in zip(marked, verdicts, strict=False) if v == _DONE)
        return verdicts
