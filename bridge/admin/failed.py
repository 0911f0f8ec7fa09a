"""The admin API's calls on failed jobs."""

import re
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from bridge.duration import parse_duration
from bridge.errors import Problem, RedisUnavailableError, excerpt, suggest
from bridge.gateway.request import json_reader
from bridge.gateway.web import json_response, read_body
from bridge.store import failed
from bridge.store.failed_entry import FailedEntry, parse_time
from bridge.store.store import Store

_MOST_PER_PAGE = 200
_TEXT_IN_LISTS = 2000
_PROGRESS_EVERY = 0.1


class Filter(msgspec.Struct, rename={"class_name": "class"}, forbid_unknown_fields=True):
    #: A name or a glob, like `class`.
    queue: str | None = None
    class_name: str | None = None
    #: Text in the exception or the error, in any case.
    error: str | None = None
    #: An RFC 3339 time, or a duration before now; like `until`.
    since: str | None = None
    until: str | None = None


class Bulk(Filter):
    #: Needed when there is no filter.
    all: bool = False
    dry_run: bool = False


class FailedJob(msgspec.Struct, rename={"class_name": "class"}):
    id: str
    job_id: str | None
    queue: str
    class_name: str
    failed_at: datetime | None
    retried_at: datetime | None
    worker: str
    exception: str
    error: str
    backtrace: list[str]
    #: JSON as text, so that no number is rounded on the way.
    payload: str
    #: In lists, long texts are cut; the job's own address has them whole.
    truncated: bool


class FailedPage(msgspec.Struct):
    jobs: list[FailedJob]
    #: The cursor for the following page.
    next: str | None
    #: All failed entries, whatever the filter.
    total: int


class _Matcher:
    def __init__(self, given: Filter, now: float) -> None:
        self._filter = given
        self._error = (given.error or "").casefold()
        self._since = _moment(given.since, "since", now)
        self._until = _moment(given.until, "until", now)

    def __call__(self, entry: FailedEntry) -> bool:
        given, fields = self._filter, entry.fields
        if entry.being_removed or (given.queue and not fnmatchcase(str(fields.queue), given.queue)):
            return False
        if self._error and self._error not in f"{fields.exception or ''}: {fields.error or ''}".casefold():
            return False
        if self._since or self._until:
            at = parse_time(fields.failed_at)
            if not at or not (self._since or at) <= at <= (self._until or at):
                return False
        if given.class_name:
            job = entry.job
            return any(
                fnmatchcase(name or "", given.class_name) for name in (job.class_name, job.display_class)
            )
        return True


_read_bulk = json_reader(Bulk, '{"queue": "mail", "dry_run": true}')


class FailedApi:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def page(self, request: Request) -> Response:
        query = dict(request.query_params)
        limit, cursor = query.pop("limit", "25"), query.pop("cursor", "")
        if not (re.fullmatch(r"[0-9]{1,3}", limit) and 1 <= int(limit) <= _MOST_PER_PAGE):
            raise Problem(422, f"`limit` must be from 1 to {_MOST_PER_PAGE}")
        if unknown := next((name for name in query if name not in Filter.__struct_encode_fields__), None):
            valid = (*Filter.__struct_encode_fields__, "limit", "cursor")
            raise Problem(422, f"unknown parameter `{excerpt(unknown)}`; {suggest(unknown, valid)}")
        matches = _Matcher(msgspec.convert(query, Filter), self._store.server.now())
        lists = await failed.failed_lists(self._store)
        page = FailedPage([], None, sum(lists.values()))
        async for entry in self._walk(lists, cursor):
            if matches(entry):
                if len(page.jobs) == int(limit):
                    page.next = f"{entry.position}.{entry.list_name}"
                    break
                page.jobs.append(_describe(entry, _TEXT_IN_LISTS))
        return json_response(page)

    async def _walk(self, lists: dict[str, int], cursor: str) -> AsyncIterator[FailedEntry]:
        match = re.fullmatch(r"([0-9]{1,12})\.(.+)", cursor or f"{failed.END // 10}.failed")
        if not match:
            raise Problem(422, "`cursor` must be the `next` of an earlier page")
        position, first = match.groups()
        for name in sorted(lists, key=_list_order):
            if _list_order(name) >= _list_order(first):
                async for page in failed.newest_first(
                    self._store, name, int(position) if name == first else failed.END
                ):
                    for entry in page:
                        yield entry

    async def show(self, request: Request) -> Response:
        return json_response(_describe(await self._find(request), None))

    async def retry_one(self, request: Request) -> Response:
        entry = await self._find(request)
        if failed.entry_to_retry(self._store, entry) is None:
            raise Problem(409, "this entry names no queue or holds no job, so it can only be deleted")
        return await self._remove(entry, retry=True)

    async def delete_one(self, request: Request) -> Response:
        return await self._remove(await self._find(request), retry=False)

    async def retry_many(self, request: Request) -> Response:
        return await self._bulk(request, retry=True)

    async def delete_many(self, request: Request) -> Response:
        return await self._bulk(request, retry=False)

    async def _find(self, request: Request) -> FailedEntry:
        match = re.fullmatch(r"([0-9a-f]{16})\.([0-9]{1,12})", request.path_params["id"].lower())
        entry = await failed.find(self._store, match[1], int(match[2])) if match else None
        if entry is None:
            raise Problem(404, "no failed job has this id; it may have been retried or deleted")
        return entry

    async def _remove(self, entry: FailedEntry, retry: bool) -> Response:
        if not await failed.remove_one(self._store, entry, retry):
            raise Problem(409, "the entry changed meanwhile, or its queue's key has the wrong type")
        return Response(status_code=204)

    async def _bulk(self, request: Request, retry: bool) -> Response:
        bulk = _read_bulk(await read_body(request, 64 << 10))
        if not bulk.all and not any(getattr(bulk, name) for name in Filter.__struct_fields__):
            raise Problem(422, "give a filter, or `all` to act on every failed job")
        steps = failed.remove_matching(
            self._store, _Matcher(bulk, self._store.server.now()), retry, bulk.dry_run
        )
        # Taken now, so that a Redis that is away gives a 503 and not a 200.
        first = await anext(steps)

        async def lines() -> AsyncIterator[bytes]:
            yield msgspec.json.encode(first) + b"\n"
            shown = time.monotonic()
            try:
                async for progress in steps:
                    if progress.finished or time.monotonic() > shown + _PROGRESS_EVERY:
                        shown = time.monotonic()
                        yield msgspec.json.encode(progress) + b"\n"
            except RedisUnavailableError as error:
                yield msgspec.json.encode({"error": Problem(503, str(error)).as_dict()}) + b"\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")


def _list_order(name: str) -> tuple[bool, str]:
    return name != "failed", name


def _describe(entry: FailedEntry, limit: int | None) -> FailedJob:
    fields, job = entry.fields, entry.job
    payload, error, backtrace = bytes(fields.payload), str(fields.error or ""), entry.backtrace
    lines = limit and limit // 100
    return FailedJob(
        id=entry.id,
        job_id=job.id or None,
        queue=job.queue,
        class_name=job.display_class,
        failed_at=parse_time(fields.failed_at),
        retried_at=parse_time(fields.retried_at),
        worker=str(fields.worker or ""),
        exception=str(fields.exception or ""),
        error=error[:limit],
        backtrace=[line[:limit] for line in backtrace[:lines]],
        payload=payload[:limit].decode(errors="replace"),
        truncated=bool(limit and lines)
        and (len(backtrace) > (lines or 0) or max(map(len, (payload, error, *backtrace))) > (limit or 0)),
    )


def _moment(text: str | None, name: str, now: float) -> datetime | None:
    if not text:
        return None
    try:
        return datetime.fromtimestamp(now - parse_duration(text), UTC)
    except ValueError:
        pass
    try:
        # In a query string, an offset's + arrives as a space.
        moment = datetime.fromisoformat(
            re.sub(r"(:\d\d(?:\.\d+)?) (?=\d\d:\d\d$)", r"\1+", text.strip().upper())
        )
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise Problem(422, f'`{name}` must be a time such as "2030-01-31T09:00:00Z", or an age such as "2h"')
    return moment
