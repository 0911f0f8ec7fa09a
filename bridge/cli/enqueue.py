"""`enqueue`: one job, or a file of them."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TextIO

import msgspec

from bridge.config.model import Config
from bridge.errors import Problem
from bridge.gateway.admission import Admission
from bridge.gateway.auth import Caller
from bridge.gateway.request import MAX_BATCH_JOBS, JobRequest, read_or_problem
from bridge.logs import escape_controls
from bridge.store.store import Store

# Whoever has Redis's URL needs no token. A token's name has `!` escaped, so these keys are apart.
_OPERATOR = Caller("command-line!")


class _NotJsonLines(Exception):
    pass


@contextlib.asynccontextmanager
async def _admission(config: Config) -> AsyncIterator[Admission]:
    # Errors reach the user as messages, so the log would only repeat them.
    async with Store(config, logging.Logger("bridge", logging.CRITICAL)) as store:
        admission = Admission(store)
        await store.ping()
        yield admission
        await admission.writer.drain()


async def enqueue_one(config: Config, queue: str | None, class_name: str | None, args: str) -> int:
    async with _admission(config) as admission:
        try:
            request = JobRequest(class_name, queue, msgspec.Raw(os.fsencode(args)))
            (receipt,) = await admission.submit(_OPERATOR, [request]).wait()
        except Problem as problem:
            _complain(f"resque-bridge: {_describe(problem)}")
            return 1
    print(msgspec.json.encode(receipt).decode())
    return 0


async def enqueue_file(config: Config, path: str) -> int:
    """The good jobs go in, even if others are bad."""
    try:
        return await _enqueue_lines(config, path)
    except _NotJsonLines:
        _complain(f"resque-bridge: {path} must have one job on each line; `jq -c '.[]'` converts an array")
        return 2


async def _enqueue_lines(config: Config, path: str) -> int:
    taken = repeats = bad = 0
    stopped = False
    with contextlib.ExitStack() as exits:
        try:
            # Bytes that are not UTF-8 pass through, so that admission can name their line.
            source = sys.stdin.fileno() if path == "-" else path
            file = exits.enter_context(open(source, encoding="utf-8-sig", errors="surrogateescape"))
        except OSError as error:
            _complain(f"resque-bridge: cannot read {path}: {error.strerror}")
            return 2
        show_progress = exits.enter_context(_progress(file))
        async with _admission(config) as admission:
            for numbers, requests in _batches(file, admission.max_request_bytes):
                try:
                    places = await admission.submit(_OPERATOR, requests, partial=True).wait()
                except (Problem, asyncio.CancelledError) as error:
                    cause = error.detail.partition(";")[0] if isinstance(error, Problem) else "interrupted"
                    _complain(
                        f"stopped: {cause}. Lines {numbers[0]} to {numbers[-1]} "
                        "may or may not be in; later ones were not sent."
                    )
                    stopped = True
                    break
                for number, place in zip(numbers, places, strict=True):
                    if isinstance(place, Problem):
                        bad += 1
                        _complain(f"{path}: line {number}: {_describe(place)}")
                    elif place.duplicate:
                        repeats += 1
                    else:
                        taken += 1
                show_progress(taken)
    print(f"{taken:,} enqueued, {bad:,} refused" + (f", {repeats:,} already in" if repeats else ""))
    return 1 if bad or stopped else 0


def _batches(file: TextIO, limit: int) -> Iterator[tuple[list[int], list[JobRequest | Problem]]]:
    numbers: list[int] = []
    requests: list[JobRequest | Problem] = []
    size, first = 0, True
    for number, line in enumerate(iter(lambda: file.readline(limit), ""), 1):
        if len(line) == limit and not line.endswith("\n"):
            while (rest := file.readline(limit)) and not rest.endswith("\n"):
                pass
            requests.append(Problem(413, f"the line is longer than {limit:,} characters"))
        elif line.isspace():
            continue
        elif first and (line.lstrip().startswith("[") or line.strip() == "{"):
            # Line by line, some of its jobs would go in and the rest be refused.
            raise _NotJsonLines
        else:
            requests.append(read_or_problem(line.encode(errors="surrogateescape")))
            size += len(line)
        numbers.append(number)
        first = False
        if len(requests) == MAX_BATCH_JOBS or size > limit // 2:
            yield numbers, requests
            numbers, requests, size = [], [], 0
    if requests:
        yield numbers, requests


@contextlib.contextmanager
def _progress(file: TextIO) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield lambda taken: None
        return
    from rich.console import Console
    from rich.progress import Progress

    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=size)
        yield lambda taken: bar.update(
            task, description=f"{taken:,} jobs", completed=size and file.buffer.tell()
        )


def _describe(problem: Problem) -> str:
    where = problem.errors[0][0] if problem.errors else ""
    detail = problem.detail.replace("the body", "the line", 1) if problem.status == 400 else problem.detail
    return f"{detail} (at {where})" if where.count("/") > 1 else detail


def _complain(message: str) -> None:
    print(escape_controls(message), file=sys.stderr)
