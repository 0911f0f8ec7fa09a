"""Behaviours that take many seconds to show. They mostly wait, so they run side by side."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from tests.harness.ports import free_port
from tests.harness.waiting import holds_for, until
from tests.harness.workers import GrpcWorker, WebhookWorker
from tests.worker.names import Name
from tests.worker.stage import KINDS, SUCCESS, Stage, entry

WORKERS = {"http": WebhookWorker, "grpc": GrpcWorker}


def start_worker(stage, scheme, port, host):
    return stage.enter_context(contextlib.closing(WORKERS[scheme](port, host=host)))


def a_two_second_lease_is_renewed_through_a_six_second_attempt(stage):
    routes = [stage.add(kind, kind, lease="2s") for kind in KINDS]
    stage.start_both()
    for route in routes:
        route.answer = lambda d: time.sleep(6) or SUCCESS
        route.push(entry())
    for route in routes:
        route.drain()
        assert len(route.deliveries) == 1
        assert not route.logs("lease ran out")


def after_a_long_idle_time_a_job_is_delivered_at_once(stage):
    routes = [stage.add(kind, kind) for kind in KINDS]
    processes = stage.start_both()
    holds_for(lambda: all(line["level"] == "info" for p in processes for line in p.logs()), 12)
    for route in routes:
        route.push(entry())
    # Well before the next turn that renewal alone would bring.
    for route in routes:
        route.wait_for(1, timeout=2)
    assert all(line["level"] == "info" for process in processes for line in process.logs())


def come_back_after_thirty_seconds(stage, ports, host, announce=lambda: None):
    """Each route's backlog waits for its worker, and moves within six seconds of its return."""
    for route in stage.routes.values():
        route.push(*map(entry, range(50)))
    holds_for(lambda: not stage.redis.failed(), 30)
    workers = {scheme: start_worker(stage, scheme, port, host) for scheme, port in ports.items()}
    announce()
    returned = time.monotonic()
    for scheme, worker in workers.items():
        stage.routes[scheme].drain()
        assert worker.deliveries[0].at - returned < 6
        assert len(worker.deliveries) == 50


def a_target_that_was_down_for_long_is_soon_used_again(stage):
    ports = {scheme: free_port() for scheme in WORKERS}
    stage.add("webhook", "http", target=f"http://127.0.0.1:{ports['http']}/?key=hush", max_attempts=10)
    stage.add("grpc", "grpc", target=f"grpc://127.0.0.1:{ports['grpc']}", max_attempts=10)
    bridge = stage.start()
    come_back_after_thirty_seconds(stage, ports, "127.0.0.1")
    assert "hush" not in bridge.log_text


def a_name_that_vanishes_and_moves_is_followed_without_a_restart(stage):
    name = Name(stage.folder)
    name.point_at("127.0.0.2")
    ports = {scheme: free_port() for scheme in WORKERS}
    for scheme, port in ports.items():
        stage.add("webhook", scheme, target=f"{scheme}://worker.test:{port}")
    stage.start(prefix=name.prefix)
    for scheme, port in ports.items():
        with contextlib.closing(WORKERS[scheme](port, host="127.0.0.2")):
            stage.routes[scheme].push(entry())
            stage.routes[scheme].drain()
    name.point_at()
    come_back_after_thirty_seconds(stage, ports, "127.0.0.3", lambda: name.point_at("127.0.0.3"))


def grpc_spreads_calls_over_all_addresses_and_finds_new_ones(stage):
    name, port, hosts = Name(stage.folder), free_port(), ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
    first, second, added = (start_worker(stage, "grpc", port, host) for host in hosts)
    name.point_at(*hosts[:2])
    route = stage.add("grpc", target=f"grpc://worker.test:{port}")
    stage.start(prefix=name.prefix)
    route.push(*map(entry, range(200)))
    route.drain()
    assert min(len(first.deliveries), len(second.deliveries)) > 40

    def answer(delivery):
        # This call stays open while the route changes its connections.
        if delivery.id == "long":
            added.wait_for(1, 45)

    first.answer = second.answer = answer
    route.push(entry(id="long"))
    until(lambda: len(first.deliveries + second.deliveries) == 201)
    name.point_at(*hosts)
    until(lambda: route.push(entry()) or time.sleep(0.1) or added.deliveries, 45)
    route.drain()
    assert not route.logs("job will be retried")


def test_routes_keep_working_over_time(tmp_path, subtests):
    behaviours = [
        a_two_second_lease_is_renewed_through_a_six_second_attempt,
        after_a_long_idle_time_a_job_is_delivered_at_once,
        a_target_that_was_down_for_long_is_soon_used_again,
        a_name_that_vanishes_and_moves_is_followed_without_a_restart,
        grpc_spreads_calls_over_all_addresses_and_finds_new_ones,
    ]

    def run(behaviour):
        with Stage(tmp_path / behaviour.__name__) as stage:
            behaviour(stage)
            stage.check_clean()

    with ThreadPoolExecutor(len(behaviours)) as pool:
        runs = {behaviour.__name__: pool.submit(run, behaviour) for behaviour in behaviours}
    for name, finished in runs.items():
        with subtests.test(name):
            finished.result()
