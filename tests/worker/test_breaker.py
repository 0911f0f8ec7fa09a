"""Targets that are down, and come back."""

import contextlib
import socket
import threading
import time
from itertools import pairwise

import grpc
import pytest

from tests.harness.ports import free_port
from tests.harness.waiting import until
from tests.harness.workers import GrpcWorker
from tests.worker.names import Name
from tests.worker.stage import DOWN, FAILED, SUCCESS, Crowd, entry, with_options

both = pytest.mark.parametrize("kind", ["webhook", "grpc"])


@both
@with_options(max_attempts=2, backoff={"first": "200ms"})
def test_a_backlog_waits_out_an_outage_and_keeps_its_attempts(route):
    route.says(DOWN)
    route.push(*map(entry, range(100)))
    until(lambda: route.logs("breaker opened"))
    # Fewer than 16 + 5 were sent before it opened, so after these come only probes.
    route.wait_for(16)
    until(lambda: not route.redis.client.zcard(f"resque:bridge:v1:leased:{route.name}"))
    before = len(route.deliveries)
    probes = route.wait_for(before + 3)[before:]

    assert len({probe.id for probe in probes}) > 1
    assert all(later.at - earlier.at > 0.2 for earlier, later in pairwise(probes))
    assert len(route.redis.queue(route.name)) > 60
    route.says(SUCCESS)
    route.drain()
    assert not route.failed()
    assert len(route.logs("breaker closed")) == 1


@both
@with_options(concurrency=1, max_attempts=1)
def test_it_opens_on_the_fifth_job_and_closes_on_any_other_answer(route):
    route.says(DOWN)
    route.push(*map(entry, range(6)))
    probes = route.wait_for(7)[5:]
    assert [(route.args(probe), probe.attempt) for probe in probes[:2]] == [([5], 1)] * 2
    assert len(route.failed()) == 5

    route.says(FAILED)
    route.drain()
    assert route.logs("breaker closed")


@pytest.mark.parametrize(
    ("kind", "answer", "may_have_run"),
    [
        pytest.param("webhook", lambda connection: None, True, id="hung up"),
        ("webhook", 502, True),
        ("webhook", 503, False),
        ("grpc", grpc.StatusCode.UNAVAILABLE, True),
        ("grpc", grpc.StatusCode.UNAUTHENTICATED, False),
    ],
)
@with_options(retry=False, concurrency=12)
def test_run_once_jobs_in_flight_when_it_opens_come_again_only_if_they_cannot_have_run(
    route, answer, may_have_run
):
    together = threading.Barrier(12)
    route.answer = lambda d: (together.wait(30), answer)[1] if len(route.deliveries) <= 12 else SUCCESS
    route.push(*map(entry, range(12)))
    route.drain()
    assert (len(route.failed()), len(route.deliveries)) == ((12, 12) if may_have_run else (5, 19))


def test_run_once_jobs_that_got_no_connection_wait_once_it_opens(stage):
    name = Name(stage.folder)
    targets = [f"{scheme}://127.0.0.1:{free_port()}" for scheme in ("http", "grpc")]
    targets += [stage.workers["grpc"].url.replace("grpc:", "grpcs:"), "grpc://worker.test:1"]
    routes = [stage.add("grpc", f"r{n}", target=url, retry=False) for n, url in enumerate(targets)]
    for route in routes:
        route.push(*map(entry, range(16)))
    bridge = stage.start(prefix=name.prefix)
    until(lambda: all(route.logs("breaker opened") for route in routes))
    assert bridge.stop() == 0
    assert [len(route.failed()) for route in routes] == [5] * 4
    stage.redis.client.flushall()


def test_a_worker_that_passes_on_its_own_connection_error_may_have_run_the_job(stage):
    together = threading.Barrier(12)

    class Relaying(GrpcWorker):
        def Perform(self, request, context):
            together.wait(30)
            context.abort(grpc.StatusCode.UNAVAILABLE, "connections to all backends failing; last error")

    worker = stage.enter_context(contextlib.closing(Relaying()))
    route = stage.add("grpc", target=worker.url, retry=False, concurrency=12)
    route.push(*map(entry, range(12)))
    stage.start()
    route.drain()
    assert len(route.failed()) == 12


@with_options(max_attempts=8)
def test_a_few_jobs_that_keep_failing_do_not_open_it(route):
    route.says(DOWN)
    route.push(*map(entry, range(4)))
    route.drain()
    assert len(route.deliveries) == 32
    assert not route.logs("breaker")


@both
@with_options(max_attempts=1)
def test_errors_from_a_worker_that_is_up_do_not_open_it(route):
    route.says(FAILED)
    route.push(*map(entry, range(20)))
    route.drain()
    assert not route.logs("breaker")


@with_options(concurrency=1, max_attempts=1, timeout="500ms")
def test_a_probe_that_times_out_uses_its_attempt(route):
    route.answer = lambda d: DOWN if route.args(d)[0] < 5 else route.hang()
    route.push(*map(entry, range(6)))
    route.drain()
    assert (len(route.deliveries), len(route.failed())) == (6, 6)


@with_options(max_attempts=1000)
def test_probes_go_one_at_a_time(route):
    route.says(DOWN)
    route.push(*map(entry, range(30)))
    until(lambda: route.logs("breaker opened"))
    until(lambda: not route.redis.client.zcard(f"resque:bridge:v1:leased:{route.name}"))
    crowd = Crowd(lambda: time.sleep(1.5))
    route.answer = lambda d: crowd(d) and DOWN
    route.wait_for(len(route.deliveries) + 2)
    assert crowd.peak == 1
    route.says(SUCCESS)


@pytest.mark.parametrize("options", [{}, {"queues": ["{name}.high", "{name}.low"]}], ids=["same", "later"])
@with_options(max_attempts=1000)
def test_jobs_that_always_get_503_do_not_shut_out_a_good_one_in_any_queue(route, options):
    route.answer = lambda d: SUCCESS if route.args(d) == ["good"] else DOWN
    route.push(*map(entry, range(5)))
    until(lambda: route.logs("breaker opened"))
    route.redis.push(route.queues[-1], entry("good"))
    until(lambda: ["good"] in map(route.args, route.deliveries))


def test_dead_and_slow_routes_delay_neither_another_route_nor_the_gateway(stage, exits):
    silent = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
    release = threading.Event()
    stage.callback(release.set)
    slow = [stage.add(kind, f"slow-{kind}", concurrency=30) for kind in ("webhook", "grpc")]
    dead = [
        stage.add("webhook", f"{scheme}-{port}", target=f"{scheme}://127.0.0.1:{port}", concurrency=50)
        for scheme in ("http", "https", "grpc")
        for port in (free_port(), silent.getsockname()[1])
    ]
    healthy = [stage.add(kind, kind) for kind in ("webhook", "grpc")]
    bridge = stage.start()
    for route in slow + dead:
        route.answer = lambda d: release.wait() and SUCCESS
        route.push(*map(entry, range(200)))
    for route in slow:
        route.wait_for(30)

    for route in healthy:
        jobs = [{"class": "Job", "queue": route.name}] * 100
        bridge.http.post("/v1/jobs/batch", json={"jobs": jobs}).raise_for_status()
        route.drain()
        assert len(route.deliveries) == 100
    assert [len(route.deliveries) for route in slow] == [30, 30]


@pytest.mark.parametrize("kind", ["webhook"])
@with_options(max_attempts=1, concurrency=2)
def test_a_probe_that_hangs_does_not_hold_the_route(route):
    route.says(DOWN)
    route.push(*map(entry, range(20)))
    until(lambda: route.logs("breaker opened"))
    hang, done = threading.Lock(), threading.Event()
    route.answer = lambda delivery: (hang.acquire(blocking=False) and done.wait(60), SUCCESS)[1]
    until(lambda: route.logs("breaker closed"))
    assert hang.locked()
    done.set()
    route.drain()
