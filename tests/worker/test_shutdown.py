"""SIGTERM."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest

from bridge.v1 import gateway_pb2, gateway_pb2_grpc
from tests.harness.waiting import holds_for, until
from tests.worker.stage import Say, entry

KINDS = ("webhook", "grpc")


def test_deliveries_in_flight_get_their_real_outcome_and_no_more_start(stage):
    release = threading.Event()
    stage.callback(release.set)
    routes = [stage.add(kind, kind, concurrency=2, lease="2s") for kind in KINDS]
    bridge = stage.start()
    for route in routes:
        route.answer = lambda d, route=route: release.wait() and Say(route.args(d)[0])
        route.push(entry("success"), entry("abort"), entry("left"))
        route.wait_for(2)
    bridge.process.terminate()
    until(lambda: bridge.logs("stopping"))
    assert bridge.http.get("/readyz").status_code == 503
    # For longer than the lease, which must still be renewed.
    holds_for(lambda: bridge.process.poll() is None, 2.2)
    seconds, microseconds = stage.redis.client.time()
    assert not stage.redis.client.zcount(
        "resque:bridge:v1:leased:grpc", 0, seconds * 1000 + microseconds / 1000
    )
    release.set()

    assert bridge.process.wait(20) == 0
    for route in routes:
        assert [failure["payload"]["args"] for failure in route.failed()] == [["abort"]]
        assert stage.redis.queue(route.name) == [entry("left")]
    assert stage.redis.client.get("resque:stat:processed") == b"4"
    assert not stage.redis.client.smembers("resque:workers")


def test_every_call_during_a_shutdown_gets_its_real_answer(stage):
    bridge = stage.start()
    accepted = []

    def over_http(caller):
        with httpx.Client(trust_env=False) as client, contextlib.suppress(httpx.TransportError):
            for n in range(10**6):
                job = {"queue": "plain", "class": "Job", "args": [caller, n]}
                if client.post(f"{bridge.url}/v1/jobs", json=job).status_code != 202:
                    return
                accepted.append([caller, n])

    def over_grpc(caller):
        with grpc.insecure_channel(bridge.grpc_address) as channel, contextlib.suppress(grpc.RpcError):
            for n in range(10**6):
                job = gateway_pb2.Job(queue="plain", class_name="Job", args_json=json.dumps([caller, n]))
                gateway_pb2_grpc.GatewayServiceStub(channel).Enqueue(gateway_pb2.EnqueueRequest(job=job))
                accepted.append([caller, n])

    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(call, n) for n, call in enumerate([over_http, over_grpc] * 4)]
        try:
            until(lambda: len({caller for caller, _ in accepted}) == 8)
            # Redis holds writes back for a moment, so that the signal finds calls waiting.
            stage.redis.client.client_pause(500, all=False)
            until(lambda: stage.redis.client.info("clients")["blocked_clients"] > 1)
        finally:
            code = bridge.stop()
    assert [call.result() for call in calls] == [None] * 8
    assert code == 0
    assert sorted(json.loads(text)["args"] for text in stage.redis.queue("plain")) == sorted(accepted)


@pytest.mark.parametrize("grace", ["300ms", "1h"], ids=["grace ends", "second signal"])
def test_attempts_that_outlast_the_grace_are_handed_back_unused(stage, grace):
    routes = [stage.add(kind, f"{kind}{n}", lease="3s", retry=False) for kind in KINDS for n in range(4)]
    bridge = stage.start(shutdown_grace=grace)
    for route in routes:
        route.answer = lambda d, route=route: route.hang() if len(route.deliveries) == 1 else Say("success")
        route.push(entry())
        route.wait_for(1)
    stage.start()
    bridge.process.terminate()
    if grace == "1h":
        until(lambda: bridge.logs("stopping"))
        bridge.process.terminate()

    assert bridge.process.wait(20) == 0
    for route in routes:
        route.drain()
        first, second = route.deliveries
        assert (second.id, second.attempt) == (first.id, 1)
        assert not route.failed()


def test_an_idle_process_is_woken_for_a_job_that_is_handed_back(stage):
    route = stage.add("webhook")
    leaving = stage.start(shutdown_grace="300ms")
    route.answer = lambda d: route.hang()
    route.push(entry())
    route.wait_for(1)
    stage.start()
    leaving.process.terminate()
    # Left asleep, it would look again only after five seconds.
    route.wait_for(2, timeout=3)


def test_a_grace_that_ends_while_redis_is_slow_still_hands_back(stage):
    route = stage.add("webhook", lease="1h")
    bridge = stage.start(shutdown_grace="300ms")
    route.answer = lambda d: route.hang()
    route.push(entry())
    route.wait_for(1)
    stage.redis.client.client_pause(1000, all=False)
    assert bridge.stop() == 0
    stage.start()
    assert route.wait_for(2)[1].attempt == 1


def test_a_shutdown_does_not_wait_for_a_redis_that_is_gone(stage):
    route = stage.add("webhook")
    bridge = stage.start(shutdown_grace="100ms")
    route.answer = lambda d: route.hang()
    route.push(entry())
    route.wait_for(1)
    stage.redis.kill()
    assert bridge.stop() == 0
    stage.redis.start()
