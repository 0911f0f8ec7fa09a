"""How queues and routes stand, across all processes."""

from itertools import batched

import msgspec

from bridge.store.failed import failed_lists
from bridge.store.script import Script
from bridge.store.store import Store

_QUEUES = Script("queues")
_TOTALS = Script("totals")
#: Callers can make any number of queues.
MOST_QUEUES = 10_000


class QueueStatus(msgspec.Struct):
    name: str
    #: Null for a plain queue. If that has running or retrying jobs, its route has left the configuration.
    route: str | None
    length: int
    delayed: int
    running: int
    retrying: int


class RouteStatus(msgspec.Struct):
    name: str
    target: str
    queues: list[str]
    concurrency: int
    queued: int
    delayed: int
    running: int
    retrying: int
    paused: bool
    #: "open" or "closed".
    breaker: str
    processes: int


class Status(msgspec.Struct):
    #: Unix time, by Redis's clock.
    time: float
    #: Resque's own two counters, which Ruby's workers raise too.
    processed: int
    failed: int
    #: Entries in the failed lists.
    failed_jobs: int
    all_paused: bool
    routes: list[RouteStatus]
    queues: list[QueueStatus]


async def read_status(store: Store) -> Status:
    config = store.config
    route_of = config.route_of_queue
    queues: dict[str, QueueStatus] = {}
    for names in batched(sorted(await _queue_names(store)), 1000, strict=False):
        for name, counts in zip(names, await store.run(_QUEUES, {"queues": names}), strict=True):
            queues[name] = QueueStatus(name, route_of.get(name), *counts)
    processed, failed, all_paused, states = await store.run(_TOTALS, {"routes": list(config.routes)})
    routes = []
    for (name, route), (paused, is_open, processes) in zip(config.routes.items(), states, strict=True):
        own = [queues[queue] for queue in route.queues]
        routes.append(
            RouteStatus(
                name=name,
                target=str(route.target),
                queues=route.queues,
                concurrency=route.concurrency,
                queued=sum(queue.length for queue in own),
                delayed=sum(queue.delayed for queue in own),
                running=sum(queue.running for queue in own),
                retrying=sum(queue.retrying for queue in own),
                paused=bool(paused),
                breaker="open" if is_open else "closed",
                processes=processes,
            )
        )
    failed_jobs = sum((await failed_lists(store)).values())
    return Status(
        store.server.now(), processed, failed, failed_jobs, bool(all_paused), routes, [*queues.values()]
    )


async def _queue_names(store: Store) -> set[str]:
    names, cursor = set(store.config.route_of_queue), "0"
    while True:
        next_cursor, page = await store.run(_QUEUES, {"cursor": cursor})
        names.update(name.decode(errors="replace") for name in page)
        cursor = next_cursor.decode()
        if cursor == "0" or len(names) >= MOST_QUEUES:
            return names
