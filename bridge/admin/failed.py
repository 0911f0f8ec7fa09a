"""The admin API's calls on failed jobs."""

import re
import sys
import time
from collections.abc import AsyncIterator
from datetime import datetime

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from bridge.admin.failed_filter import Filter, Matcher
from bridge.errors import Problem, RedisUnavailableError, excerpt, suggest
from bridge.gateway.request import json_reader
from bridge.gateway.web import json_response, read_body
from bridge.store import failed, failed_changes
from bridge.store.failed_entry import FailedEntry
from bridge.store.failed_time import parse_time
from bridge.store.store import Store

_MOST_PER_PAGE = 200
_TEXT_IN_LISTS = 2000
_LINES_IN_LISTS = 20
_PROGRESS_EVERY = 0.1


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


_read_bulk = json_reader(Bulk, '{"queue": "mail", "dry_run": true}')


class FailedApi:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def page(self, request: Request) -> Response:
        query = dict(request.query_params)
        limit, cursor = query.pop("limit", "25"), query.pop("cursor", "")
        if not (re.fullmatch(r"[0-9]{1,3}", limit) and 1 <= int(limit) <= _MOST_PER_PAGE):
            raise Problem(422, f"`limit` must be from 1 to {_MOST_PER_PAGE}")
        if (
            unknown := next((name for name in query if name not in Filter.__struct_encode_fields__), None)
        ) is not None:
            valid = (*Filter.__struct_encode_fields__, "limit", "cursor")
            raise Problem(422, f"unknown parameter `{excerpt(unknown)}`; {suggest(unknown, valid)}")
        matches = Matcher(msgspec.convert(query, Filter), self._store.server.now())
        lists = await failed.failed_lists(self._store)
        page = FailedPage([], None, sum(lists.values()))
        async for entry in failed.walk(self._store, lists, _place(cursor)):
            if matches(entry):
                if len(page.jobs) == int(limit):
                    page.next = f"{entry.position}.{entry.list_name}"
                    break
                page.jobs.append(_describe(entry, _TEXT_IN_LISTS, _LINES_IN_LISTS))
        return json_response(page)

    async def show(self, request: Request) -> Response:
        return json_response(_describe(await self._find(request)))

    async def retry_one(self, request: Request) -> Response:
        entry = await self._find(request)
        if failed_changes.entry_to_retry(self._store, entry) is None:
            raise Problem(
                409,
                "this entry names no queue or holds no job that a worker can read, so it can only be deleted",
            )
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
        if not await failed_changes.remove_one(self._store, entry, retry):
            raise Problem(409, "the entry changed meanwhile, or its queue's key has the wrong type")
        return Response(status_code=204)

    async def _bulk(self, request: Request, retry: bool) -> Response:
        bulk = _read_bulk(await read_body(request, 64 << 10) or b"{}")
        matches = Matcher(bulk, self._store.server.now())
        if matches.is_blank and not bulk.all:
            raise Problem(422, "give a filter, or `all` to act on every failed job")
        steps = failed_changes.remove_matching(self._store, matches, retry, bulk.dry_run)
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


def _place(cursor: str) -> tuple[str, int] | None:
    if match := re.fullmatch(r"([0-9]{1,12})\.(.+)", cursor, re.DOTALL):
        return match[2], int(match[1])
    if cursor:
        raise Problem(422, "`cursor` must be the `next` of an earlier page")
    return None


def _describe(entry: FailedEntry, limit: int = sys.maxsize, lines: int = sys.maxsize) -> FailedJob:
    fields, job = entry.fields, entry.job
    payload, error, backtrace = bytes(fields.payload), str(fields.error or ""), entry.backtrace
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
        truncated=len(backtrace) > lines or max(map(len, (payload, error, *backtrace))) > limit,
    )
