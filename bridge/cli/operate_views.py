"""How the admin API's answers look to people. Others wrote the text in them, so it never counts as markup."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from bridge.logs import escape_controls

type Json = dict[str, Any]

_ERROR_IN_TABLES = 120


def show_status(status: Json) -> None:
    if routes := status["routes"]:
        counts = ["queued", "delayed", "running", "retrying", "concurrency", "processes"]
        _table(
            ("route", "state", *counts),
            [(route["name"], _state(route, status), *(route[name] for name in counts)) for route in routes],
        )
    if queues := status["queues"]:
        counts = ["length", "delayed", "running", "retrying"]
        _table(
            ("queue", "route", *counts),
            [(queue["name"], queue["route"] or "-", *(queue[name] for name in counts)) for queue in queues],
        )
    totals = {"processed": "processed", "failed": "failed", "failed_jobs": "in the failed list"}
    say(", ".join(f"{status[name]:,} {words}" for name, words in totals.items()))
    for queue in queues:
        if not queue["route"] and (held := queue["running"] + queue["retrying"]):
            name = queue["name"]
            say(f"{name} has {jobs(held)} held but no route. To put them back: resque-bridge release {name}")


def show_failed_page(page: Json) -> None:
    if rows := [
        (job["id"], _time(job["failed_at"]), job["queue"], job["class"], _summary(job))
        for job in page["jobs"]
    ]:
        _table(("id", "failed (UTC)", "queue", "class", "error"), rows)
    more = "; a higher --limit shows more" if page["next"] else ""
    say(f"{len(rows):,} shown of {page['total']:,} in the failed list{more}")


def show_failed_job(job: Json) -> None:
    for name in (
        "id",
        "job_id",
        "queue",
        "class",
        "failed_at",
        "retried_at",
        "worker",
        "exception",
        "error",
        "payload",
    ):
        if job[name]:
            say(f"{name:<11}{job[name]}")
    for number, line in enumerate(job["backtrace"]):
        say(f"{'' if number else 'backtrace':<11}{line}")


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[Json], None]]:
    """On standard error, if that is a terminal."""
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("", total=None)

        def update(progress: Json) -> None:
            done, matched = progress["done"], progress["matched"]
            text = f"{done:,} of {matched:,}" if done else f"{progress['scanned']:,} read, {matched:,} match"
            bar.update(task, description=text, completed=done, total=matched if done else None, refresh=True)

        yield update


def say(line: str) -> None:
    print(escape_controls(line))


def jobs(count: int) -> str:
    return f"{count:,} job{'' if count == 1 else 's'}"


def _state(route: Json, status: Json) -> str:
    troubles = {
        "paused": route["paused"],
        "all workers paused": status["all_paused"],
        "breaker open": route["breaker"] == "open",
        "no process": not route["processes"],
    }
    return ", ".join(name for name, present in troubles.items() if present) or "ok"


def _time(text: str | None) -> str:
    return text[:19].replace("T", " ") if text else "-"


def _summary(job: Json) -> str:
    text = ": ".join(filter(None, (job["exception"], job["error"])))
    cut = text if len(text) <= _ERROR_IN_TABLES else text[:_ERROR_IN_TABLES] + "…"
    return f"(retried) {cut}" if job["retried_at"] else cut


def _table(headings: Iterable[str], rows: Sequence[Sequence[str | int]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading, sample in zip(headings, rows[0], strict=True):
        is_number = isinstance(sample, int)
        # An id or a number is of no use in two pieces.
        whole = is_number or heading == "id"
        table.add_column(
            heading.upper(), justify="right" if is_number else "left", no_wrap=whole, overflow="fold"
        )
    for row in rows:
        table.add_row(
            *(Text(f"{cell:,}" if isinstance(cell, int) else escape_controls(cell)) for cell in row)
        )
    # In a pipe, each row stays on one line.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table, "")
