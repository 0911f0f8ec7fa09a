"""The commands that call a gateway's admin API."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

from cyclopts import App, Parameter, validators

if TYPE_CHECKING:
    from bridge.cli.operate_client import AdminClient

app = App()
failed = App(name="failed", help="List, retry or delete failed jobs.")
app.command(failed)

_MOST_PER_PAGE = 200
_PAST_TENSE = {"retry": "retried", "delete": "deleted"}


def _gateway(text: str, env: str | None = None) -> Parameter:
    return Parameter(help=text, env_var=env, group="Gateway")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    json: Annotated[bool, Parameter(help="Print JSON, for scripts.")] = False
    url: Annotated[str | None, _gateway("Its address. Else the config file's `http`.", "BRIDGE_URL")] = None
    token: Annotated[str | None, _gateway("An admin token. Else the config file's.", "BRIDGE_TOKEN")] = None
    config: Annotated[Path | None, _gateway("The config file. Else BRIDGE_CONFIG, else ./bridge.toml.")] = (
        None
    )
    ca: Annotated[str | None, _gateway("A private CA to trust, as a PEM file.", "BRIDGE_CA")] = None
    cert: Annotated[str | None, _gateway("A client certificate, as a PEM file.", "BRIDGE_CERT")] = None
    key: Annotated[str | None, _gateway("That certificate's key.", "BRIDGE_KEY")] = None


@Parameter(name="*", group="Filters")
@dataclass(frozen=True, kw_only=True)
class Filters:
    queue: Annotated[str | None, Parameter(help="A queue's name, or a glob.")] = None
    class_: Annotated[str | None, Parameter(name="--class", help="A class's name, or a glob.")] = None
    error: Annotated[str | None, Parameter(help="Text in the exception or the error, in any case.")] = None
    since: Annotated[str | None, Parameter(help="An RFC 3339 time, or an age such as 2h.")] = None
    until: Annotated[str | None, Parameter(help="Like --since.")] = None

    def given(self) -> dict[str, str]:
        given = {name.rstrip("_"): value for name, value in vars(self).items() if value is not None}
        # An unset shell variable must not widen a delete.
        if blank := next((name for name, value in given.items() if not value.strip()), None):
            _quit(f"--{blank} is empty", 2)
        return given


_DEFAULTS, _NO_FILTERS = Options(), Filters()
Route = Annotated[str, Parameter(help="The route's name.")]
Ids = Annotated[str, Parameter(name="ID", help="Ids from `failed list`.")]
All = Annotated[bool, Parameter(name="--all", help="Every failed job.")]
DryRun = Annotated[bool, Parameter(help="Count what matches, and change nothing.")]


@app.command
def status(*, options: Options = _DEFAULTS) -> None:
    """Show the routes and the queues."""
    from bridge.cli import operate_views as views

    with _client(options) as client:
        _show(options, client.call("GET", "status"), views.show_status)


@app.command
def pause(route: Route, /, *, options: Options = _DEFAULTS) -> None:
    """Stop a route from taking jobs, in every process. Running jobs finish."""
    with _client(options) as client:
        _show(options, client.call("POST", "routes", route, "pause"), f"{route} is paused")


@app.command
def resume(route: Route, /, *, options: Options = _DEFAULTS) -> None:
    """Let a paused route take jobs again."""
    with _client(options) as client:
        _show(options, client.call("POST", "routes", route, "resume"), f"{route} is resumed")


@app.command
def retry_now(
    route: Route,
    job_id: Annotated[str | None, Parameter(help="Only this job.")] = None,
    /,
    *,
    options: Options = _DEFAULTS,
) -> None:
    """End the backoff of a route's waiting retries, for when an outage is over."""
    from bridge.cli.operate_views import jobs

    with _client(options) as client:
        answer = client.call("POST", "routes", route, "retry-now", body={"id": job_id})
        _show(options, answer, f"{jobs(answer['retried'])} due now")


@app.command
def release(queue: Annotated[str, Parameter(help="The queue.")], /, *, options: Options = _DEFAULTS) -> None:
    """Put the jobs that a removed route still holds back on their queue."""
    from bridge.cli.operate_views import jobs

    with _client(options) as client:
        answer = client.call("POST", "queues", queue, "release")
        rest = (
            f"; {answer['running']:,} still under a lease, so run this again later"
            if answer["running"]
            else ""
        )
        _show(options, answer, f"{jobs(answer['released'])} put back on {queue}{rest}")


@failed.command(name="list")
def list_failed(
    *,
    limit: Annotated[int, Parameter(help="The most to show.", validator=validators.Number(gte=1))] = 25,
    filters: Filters = _NO_FILTERS,
    options: Options = _DEFAULTS,
) -> None:
    """List failed jobs, newest first."""
    from bridge.cli import operate_views as views

    query, found = filters.given(), list[object]()
    with _client(options) as client:
        while True:
            page = client.call(
                "GET", "failed", query=query | {"limit": min(limit - len(found), _MOST_PER_PAGE)}
            )
            found += page["jobs"]
            if not page["next"] or len(found) == limit:
                break
            query["cursor"] = page["next"]
        _show(options, page | {"jobs": found}, views.show_failed_page)


@failed.command
def show(
    entry: Annotated[str, Parameter(name="ID", help="An id from `failed list`.")],
    /,
    *,
    options: Options = _DEFAULTS,
) -> None:
    """Show one failed job with its payload and backtrace."""
    from bridge.cli import operate_views as views

    with _client(options) as client:
        _show(options, client.call("GET", "failed", entry), views.show_failed_job)


@failed.command
def retry(
    *ids: Ids,
    every: All = False,
    dry_run: DryRun = False,
    filters: Filters = _NO_FILTERS,
    options: Options = _DEFAULTS,
) -> int:
    """Queue failed jobs again under their ids, from attempt 1, and remove their entries."""
    return _remove("retry", ids, every, dry_run, filters.given(), options)


@failed.command
def delete(
    *ids: Ids,
    every: All = False,
    dry_run: DryRun = False,
    filters: Filters = _NO_FILTERS,
    options: Options = _DEFAULTS,
) -> int:
    """Delete failed jobs for good."""
    return _remove("delete", ids, every, dry_run, filters.given(), options)


def _remove(
    action: Literal["retry", "delete"],
    ids: tuple[str, ...],
    every: bool,
    dry_run: bool,
    filters: dict[str, str],
    options: Options,
) -> int:
    from bridge.cli.operate_views import jobs

    if bool(ids) == bool(every or filters):
        _quit("give either ids, or filters such as --queue, or --all", 2)
    if ids and dry_run:
        _quit("--dry-run goes with filters or --all; `failed show ID` shows one job", 2)
    with _client(options) as client:
        if ids:
            tally = _remove_each(client, action, ids)
        else:
            tally = _remove_matching(client, action, filters | {"all": every, "dry_run": dry_run})
        done = _PAST_TENSE[action]
        summary = f"{jobs(tally['matched'])} would be {done}" if dry_run else f"{jobs(tally['done'])} {done}"
        if tally["skipped"]:
            summary += f"; {tally['skipped']:,} skipped (marked as retried already, or not a job)"
        left = 0 if dry_run else tally["matched"] - tally["done"]
        if left and not ids:
            summary += f"; {left:,} not {done} (changed meanwhile, or the queue's key has the wrong type)"
        _show(options, tally, summary)
    return 1 if left else 0


def _remove_each(client: AdminClient, action: str, ids: tuple[str, ...]) -> dict[str, Any]:
    from bridge.cli.operate_client import CallError

    done = 0
    for entry in ids:
        try:
            client.call(
                *(("POST", "failed", entry, "retry") if action == "retry" else ("DELETE", "failed", entry))
            )
            done += 1
        except CallError as error:
            _complain(f"{entry}: {error}")
    return {"scanned": len(ids), "matched": len(ids), "done": done, "skipped": 0, "finished": True}


def _remove_matching(client: AdminClient, action: str, request: object) -> dict[str, Any]:
    from bridge.cli.operate_client import CallError
    from bridge.cli.operate_views import progress_bar

    tally: dict[str, Any] = {}
    try:
        with progress_bar() as update:
            for tally in client.follow("failed", action, body=request):
                update(tally)
    except CallError as error:
        if tally:
            raise CallError(
                f"stopped after at least {tally['done']:,}; run it again for the rest: {error}"
            ) from None
        raise
    return tally


@contextlib.contextmanager
def _client(options: Options) -> Iterator[AdminClient]:
    from bridge.cli.operate_client import AdminClient, CallError

    try:
        yield AdminClient(options)
        sys.stdout.flush()
    except CallError as error:
        _quit(str(error), 1)
    except BrokenPipeError:
        # As under `| head`. Python would try the same flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _show(options: Options, answer: Any, view: str | Callable[[Any], None]) -> None:
    import json

    from bridge.cli.operate_views import say

    if options.json:
        print(json.dumps(answer))
    elif isinstance(view, str):
        say(view)
    else:
        view(answer)


def _complain(message: str) -> None:
    from bridge.logs import escape_controls

    print(f"resque-bridge: {escape_controls(message)}", file=sys.stderr)


def _quit(message: str, code: int) -> NoReturn:
    _complain(message)
    sys.exit(code)
