"""Jobs that outlast their request: the worker answers `pending`, and reports later."""

import grpc
import pytest

from bridge.v1 import gateway_pb2, gateway_pb2_grpc
from tests.harness.waiting import holds_for, until
from tests.worker.stage import FAILED, SUCCESS, Say, entry, with_options

pytestmark = pytest.mark.parametrize("kind", ["webhook", "grpc"])

PENDING = Say("pending")
TAKEN, GONE = 204, 410


def call(route, delivery, result=None, **details):
    """A heartbeat, or a result, by the route's own protocol. Returns the status in HTTP's terms."""
    bridge, token = route.stage.processes[-1], delivery.headers["bridge-token"]
    if route.kind == "webhook":
        path = f"/v1/deliveries/{token}/{'result' if result else 'heartbeat'}"
        return bridge.http.post(path, json=result and {"result": result, **details}).status_code
    with grpc.insecure_channel(bridge.grpc_address) as channel:
        gateway = gateway_pb2_grpc.GatewayServiceStub(channel)
        try:
            if result:
                name = f"RESULT_{result.upper()}"
                gateway.ReportResult(gateway_pb2.ReportResultRequest(token=token, result=name, **details))
            else:
                gateway.Heartbeat(gateway_pb2.HeartbeatRequest(token=token))
        except grpc.RpcError as error:
            return {grpc.StatusCode.NOT_FOUND: GONE, grpc.StatusCode.INVALID_ARGUMENT: 422}[error.code()]
    return TAKEN


def parked(route, count=1):
    notes = f"resque:bridge:v1:notes:{route.name}"
    until(lambda: route.redis.client.hvals(notes).count(b"pending") == count)
    return route.deliveries[-1]


@with_options(pending_timeout="1h", finished={"queue": "{name}.done"}, expired="bury")
def test_a_late_result_has_the_outcome_that_a_reply_would(route):
    route.says(PENDING, SUCCESS)
    route.push(*map(entry, ("success", "failed", "abort", "expired")))
    parked(route, 4)
    first_attempts = list(route.deliveries)
    for delivery in first_attempts:
        assert call(route, delivery, route.args(delivery)[0], error="too big", backtrace=["a.rb:1"]) == TAKEN
    route.drain()

    assert sorted(route.redis.queue(f"{route.name}.done")) == [entry("failed"), entry("success")]
    assert [(route.args(d), d.attempt) for d in route.deliveries[4:]] == [(["failed"], 2)]
    assert sorted((f["exception"], f["error"], f["backtrace"]) for f in route.failed()) == [
        ("Bridge::Aborted", "too big", ["a.rb:1"]),
        ("Bridge::Expired", "too big", ["a.rb:1"]),
    ]
    assert len({d.headers["bridge-token"] for d in route.deliveries}) == 5
    assert {call(route, d, result) for d in route.deliveries for result in (None, "abort")} == {GONE}


@with_options(pending_timeout="2s", lease="1s", max_attempts=1)
def test_heartbeats_keep_a_job_past_its_timeout_and_lease(route):
    route.says(PENDING)
    route.push(entry())
    delivery = parked(route)
    holds_for(lambda: call(route, delivery) == TAKEN, 2.5)
    assert call(route, delivery, "success") == TAKEN
    route.drain()
    assert (len(route.deliveries), route.failed()) == (1, [])


@with_options(pending_timeout="300ms", max_attempts=2)
def test_silence_is_a_failed_attempt(route):
    route.says(PENDING)
    route.push(entry())
    route.drain()

    first, second = route.deliveries
    assert (second.attempt, second.at - first.at >= 0.3) == (2, True)
    assert "pending_timeout" in route.failed()[0]["error"]
    assert call(route, first, "success") == call(route, second) == GONE


@with_options(pending_timeout="1h")
def test_a_result_may_come_before_the_answer_pending(route):
    statuses = []

    def answer(delivery):
        statuses.extend(
            [call(route, delivery), call(route, delivery, "abort"), call(route, delivery, "success")]
        )
        return PENDING

    route.answer = answer
    route.push(entry())
    route.drain()
    assert statuses == [TAKEN, TAKEN, GONE]
    assert len(route.deliveries) == len(route.failed()) == 1


@with_options(pending_timeout="1h", retry=False, finished={"queue": "{name}.done"})
def test_a_result_that_was_taken_counts_though_the_request_then_fails(route):
    route.answer = lambda delivery: call(route, delivery, "success") and FAILED
    route.push(entry())
    route.drain()
    assert (route.redis.queue(f"{route.name}.done"), route.failed()) == ([entry()], [])


@with_options(pending_timeout="1h")
def test_only_the_token_of_the_current_attempt_counts(route):
    route.says(FAILED, PENDING)
    route.push(entry())
    current = parked(route)
    earlier = route.deliveries[0]
    assert call(route, earlier, "abort") == GONE
    token = current.headers["bridge-token"]
    for wrong in ("x", token[:-4], token[:-8] + "QUFBQUFB", "é"):
        earlier.headers["bridge-token"] = wrong
        assert call(route, earlier, "abort") == GONE
    assert call(route, current, "pending") == 422
    assert call(route, current, "success") == TAKEN
    route.drain()
    assert not route.failed()
    assert token not in route.stage.bridge.log_text


@with_options(pending_timeout="1h", concurrency=2)
def test_a_pending_job_keeps_its_place(route):
    route.says(PENDING)
    route.push(*map(entry, range(4)))
    delivery = parked(route, 2)
    holds_for(lambda: len(route.deliveries) == 2, 0.3)
    call(route, delivery, "success")
    route.wait_for(3)
    holds_for(lambda: len(route.deliveries) == 3, 0.3)


@with_options(pending_timeout="1h")
def test_a_tracked_long_job_is_running_until_its_output_comes(route):
    http = route.stage.bridge.http
    route.says(PENDING)
    job_id = http.post("/v1/jobs", json={"class": "Job", "queue": route.name, "track": True}).json()["id"]
    delivery = parked(route)
    assert http.get(f"/v1/jobs/{job_id}").json()["state"] == "running"
    output = {"output": {"pages": 3}} if route.kind == "webhook" else {"output_json": '{"pages":3}'}
    call(route, delivery, "success", **output)
    status = http.get(f"/v1/jobs/{job_id}?wait=20s").json()
    assert (status["state"], status["attempts"], status["output"]) == ("succeeded", 1, {"pages": 3})


def test_a_pending_job_survives_restarts(stage, kind):
    route = stage.add(kind, pending_timeout="1h", lease="1s")
    route.says(PENDING)
    first = stage.start()
    route.push(entry())
    delivery = parked(route)
    assert first.stop(10) == 0
    stage.start().kill()
    stage.start()
    holds_for(lambda: len(route.deliveries) == 1, 1.2)

    assert (call(route, delivery), call(route, delivery, "abort")) == (TAKEN, TAKEN)
    route.drain()
    assert len(route.deliveries) == len(route.failed()) == 1
