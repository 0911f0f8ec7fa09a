"""Metrics for Prometheus. They are put together when scraped, so jobs pay only for the counting."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bridge.errors import RedisUnavailableError
from bridge.gateway.auth import Auth
from bridge.gateway.web import raw_headers
from bridge.store.overview import Status, read_status
from bridge.store.store import Store
from bridge.tally import ATTEMPT_BUCKETS, Tally

# Series that exist from the start, so that rate() sees the first event.
_OUTCOMES = ("succeeded", "retrying", "buried", "expired", "cancelled", "handed_back")
_REFUSALS = (400, 401, 403, 409, 413, 422, 429, 503)


class Metrics:
    def __init__(self, store: Store, auth: Auth) -> None:
        self._store = store
        self._auth = auth

    def route(self) -> Route:
        return Route("/metrics", self._scrape)

    async def _scrape(self, request: Request) -> Response:
        self._auth.http_caller(raw_headers(request))
        try:
            status = await read_status(self._store)
        except RedisUnavailableError:
            status = None
        tally = self._store.tally
        families = [
            *_of_process(tally, self._store.config.routes),
            _gauge("redis_up", "Whether Redis answered this scrape.", [], {(): status is not None}),
            *(_of_redis(status, tally) if status else ()),
            *PROCESS_COLLECTOR.collect(),
        ]
        return Response(generate_latest(_Scrape(families)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Scrape:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _of_process(tally: Tally, routes: Iterable[str]) -> Iterator[Metric]:
    by_route = {name: tally.routes[name] for name in routes}
    accepted = {(queue,): tally.accepted[queue] for queue in (*tally.configured_queues, *tally.accepted)}
    yield _counter("jobs_accepted", "Jobs written to Redis; repeats are not counted.", ["queue"], accepted)
    refused = {(str(status),): tally.refused[status] for status in (*_REFUSALS, *tally.refused)}
    yield _counter("jobs_refused", "Jobs refused, by HTTP status (for gRPC too).", ["status"], refused)
    outcomes = {(name, kind): route.outcomes[kind] for name, route in by_route.items() for kind in _OUTCOMES}
    yield _counter("outcomes", "Outcomes stored.", ["route", "outcome"], outcomes)
    lapses = {(name,): route.lapses for name, route in by_route.items()}
    yield _counter("lease_lapses", "Jobs taken over after their lease ran out.", ["route"], lapses)
    yield _counter("redis_errors", "Calls to Redis that failed.", [], {(): tally.redis_errors})
    times = HistogramMetricFamily(
        "bridge_attempt_seconds", "Time from sending a job to its answer.", labels=["route"]
    )
    for name, route in by_route.items():
        bounds = [*map(str, ATTEMPT_BUCKETS), "+Inf"]
        times.add_metric([name], list(zip(bounds, accumulate(route.buckets), strict=True)), route.seconds)
    yield times


def _of_redis(status: Status, tally: Tally) -> Iterator[Metric]:
    lengths: dict[tuple[str, ...], int] = defaultdict(int)
    held: dict[tuple[str, ...], int] = defaultdict(int)
    # Labels are few, so the longest queues get theirs first.
    for queue in sorted(status.queues, key=lambda queue: -queue.length):
        label, route = tally.queue_label(queue.name), queue.route or ""
        lengths[label, route] += queue.length
        for state in ("delayed", "running", "retrying"):
            held[label, route, state] += getattr(queue, state)
    yield _gauge("queue_length", "Entries on a queue.", ["queue", "route"], lengths)
    yield _gauge(
        "held_jobs", "Jobs that the bridge holds off their queue.", ["queue", "route", "state"], held
    )
    yield _gauge("failed_jobs", "Entries in the failed lists.", [], {(): status.failed_jobs})
    routes = status.routes
    opened = {(route.name,): route.breaker == "open" for route in routes}
    yield _gauge("breaker_open", "Whether a route's breaker is open in any process.", ["route"], opened)
    paused = {(route.name,): route.paused or status.all_paused for route in routes}
    yield _gauge("route_paused", "Whether a route is paused.", ["route"], paused)
    processes = {(route.name,): route.processes for route in routes}
    yield _gauge("route_processes", "Processes that run a route.", ["route"], processes)


def _counter[K: tuple[str, ...]](
    name: str, text: str, labels: list[str], series: Mapping[K, float]
) -> Metric:
    return _fill(CounterMetricFamily(f"bridge_{name}", text, labels=labels), series)


def _gauge[K: tuple[str, ...]](name: str, text: str, labels: list[str], series: Mapping[K, float]) -> Metric:
    return _fill(GaugeMetricFamily(f"bridge_{name}", text, labels=labels), series)


def _fill[K: tuple[str, ...]](
    family: CounterMetricFamily | GaugeMetricFamily, series: Mapping[K, float]
) -> Metric:
    for labels, value in series.items():
        family.add_metric(labels, value)
    return family
