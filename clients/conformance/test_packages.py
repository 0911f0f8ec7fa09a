"""The scenario that the Python (sync and async) and TypeScript clients must pass, over both protocols."""

import contextlib
import functools
import json
import math
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from tests.harness.ports import free_port
from tests.harness.waiting import until

from .harness import ARGS, Bridge, Driver
from .programs import DRIVERS
from .proxy import LimitingProxy
from .relay import Relay

QUEUE_LIMIT = 3000


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        bridge = Bridge(stack, tmp_path_factory.mktemp("bridge"), "http", f"max_queue_length = {QUEUE_LIMIT}")
        bridge.start_worker(("python", "http"))
        yield bridge


@pytest.fixture
def bridge(service):
    service.redis.delete("resque:queue:plain", "resque:queue:plain-full")
    return service


@pytest.fixture(params=DRIVERS, ids="-".join)
def kind(request):
    return request.param


@pytest.fixture
def relay(bridge, kind):
    with Relay(bridge.ports[kind[1]]) as relay:
        yield relay


@pytest.fixture
def connect(relay, stack, kind):
    return lambda port=relay.port, **options: Driver(stack, kind, f"{kind[1]}://127.0.0.1:{port}", **options)


def job(*args, queue="plain", **options):
    return "enqueue", ["Mail", args], {"queue": queue, **options}


def written(bridge):
    return [json.loads(entry)["args"] for entry in bridge.entries("plain")]


def test_values_stay_exact_and_a_bad_job_fails_alone(bridge, connect):
    client = connect()
    good = [*ARGS, -(10**40), "\\ud800"]
    deep = functools.reduce(lambda inner, _: [inner], range(300), [])
    answers = client.together(
        [
            job(*good),
            job("\ud800"),
            job(math.inf),
            job(deep),
            job(delay="soon"),
            job(colour="red"),
            job(queue="no spaces"),
            job(queue="payroll"),
            job(max_attempts=3),
            job("x" * 2**20),
            job("x" * 5 * 2**20),
        ]
    )
    assert answers[0].items() >= {"queue": "plain", "duplicate": False}.items()
    assert written(bridge) == [good]
    assert [(answer["raised"], answer["status"]) for answer in answers[1:]] == [
        *[("InvalidError", 422)] * 6,
        ("ForbiddenError", 403),
        ("InvalidError", 422),
        *[("InvalidError", 413)] * 2,
    ]
    places = [answer["at"] for answer in answers[1:7]]
    assert places == [["/args"]] * 3 + [["/delay"], ["/colour"], ["/queue"]]
    assert connect(token="wrong").enqueue("Mail", [], queue="plain")["raised"] == "UnauthorizedError"


def test_concurrent_calls_share_batches_within_the_limits(bridge, relay, connect):
    client = connect()
    receipts = client.together([job(number) for number in range(2500)])
    assert len({receipt["id"] for receipt in receipts}) == 2500
    assert sorted(written(bridge)) == [[number] for number in range(2500)]
    assert 3 <= relay.requests() < 500

    large = client.together([job("é" * 450_000) for _ in range(6)])
    assert [receipt.get("queue") for receipt in large] == ["plain"] * 6


def test_keys_make_calls_safe_to_repeat(bridge, relay, connect, kind):
    client, key = connect(), "-".join(kind)
    relay.lose = b"plain"
    assert client.enqueue("Mail", [1], queue="plain")["duplicate"] is False
    assert (relay.requests(), written(bridge)) == (2, [[1]])

    first = client.enqueue("Mail", [2], queue="plain", idempotency_key=key)
    assert client.enqueue("Mail", [2], queue="plain", idempotency_key=key) == first | {"duplicate": True}
    assert client.enqueue("Mail", [3], queue="plain", idempotency_key=key)["raised"] == "ConflictError"

    jobs = [("Mail", [4], {"queue": "plain"}), ("Mail", [5], {"queue": "plain"})]
    refused = client.enqueue_all([*jobs, ("Mail", [], {"queue": "no spaces"})])
    assert (refused["raised"], refused["at"]) == ("InvalidError", ["/jobs/2/queue"])
    assert len(client.enqueue_all(jobs)) == 2
    assert written(bridge) == [[1], [2], [4], [5]]


def test_429_and_503_are_retried_for_a_while(bridge, relay, connect):
    client = connect()
    bridge.redis.rpush("resque:queue:plain-full", *["{}"] * QUEUE_LIMIT)
    client.send([job(1, queue="plain-full"), job(2)])
    until(lambda: relay.requests() >= 3 and written(bridge))
    assert connect(retry_for=0).enqueue("Mail", [], queue="plain-full")["raised"] == "QueueFullError"
    bridge.redis.delete("resque:queue:plain-full")
    assert [receipt["queue"] for receipt in client.receive()] == ["plain-full", "plain"]
    assert len(bridge.entries("plain-full")) == 1

    before = relay.requests()
    bridge.redis.config_set("maxmemory", 1)
    try:
        client.send([job(3)])
        until(lambda: relay.requests() >= before + 2)
    finally:
        bridge.redis.config_set("maxmemory", 0)
    assert client.receive()[0]["queue"] == "plain"
    assert written(bridge) == [[2], [3]]

    unheard = connect(free_port(), retry_for=0.3).enqueue("Mail", [], queue="plain")
    assert unheard["raised"] == "UnavailableError"


def test_jobs_are_looked_up_cancelled_and_finished_later(bridge, connect):
    client = connect()

    def enqueue(class_name, *args, **options):
        return client.enqueue(class_name, args, queue="remote", track=True, **options)["id"]

    id = enqueue("Echo", 10**30, delay=0.2, ttl=60, max_attempts=2)
    done = {"id": id, "queue": "remote", "state": "succeeded", "attempts": 1, "error": None}
    assert client.get_job(id, wait=90) == done | {"output": [10**30]}
    assert client.cancel(id)["raised"] == "ConflictError"
    assert client.get_job("unknown")["raised"] == "NotFoundError"

    trace = "0af7651916cd43dd8448eb211c80319c"
    id = enqueue("Describe", kwargs={"to": "é"}, traceparent=f"00-{trace}-b7ad6b7169203331-01")
    seen = client.get_job(id, wait=30)["output"]
    assert (seen["kwargs"], seen["traceparent"].split("-")[1]) == ({"to": "é"}, trace)

    run_at, expires_at = ((datetime.now(UTC) + timedelta(hours=hours)).isoformat() for hours in (1, 2))
    id = enqueue("Echo", run_at=run_at, expires_at=expires_at)
    assert client.get_job(id, wait=0.1)["state"] == "scheduled"
    assert client.cancel(id)["state"] == "cancelled"

    token = bridge.worker_said(f"pending {(id := enqueue('Long'))} ")
    assert client.heartbeat(token) is None
    assert client.complete(token, {"pages": 10**30}) is None
    assert client.get_job(id, wait=30).items() >= {"state": "succeeded", "output": {"pages": 10**30}}.items()
    assert client.heartbeat(token)["raised"] == "AttemptOverError"

    for error, options, state in [("Abort", {}, "buried"), ("Retry", {"after": 3600}, "retrying")]:
        token = bridge.worker_said(f"pending {(id := enqueue('Long'))} ")
        assert client.fail(token, error, "out of paper", **options) is None
        until(lambda id=id, state=state: client.get_job(id)["state"] == state)
        assert "out of paper" in client.get_job(id)["error"]


def test_a_wait_longer_than_retry_for_survives_a_lost_reply(bridge, relay, connect):
    client = connect(retry_for=1)
    id = bridge.submit("Echo", delay=3)
    relay.lose = id.encode()
    assert client.get_job(id, wait=30).get("state") == "succeeded"


@pytest.mark.parametrize("kind", [kind for kind in DRIVERS if kind[1] == "http"], ids="-".join)
def test_a_proxy_with_a_smaller_limit_fails_only_the_job_that_is_past_it(bridge, stack, connect):
    proxy = stack.enter_context(LimitingProxy(bridge.url("http"), 100_000))
    calls = [job("x" * 200_000), *(job(number, "x" * 10_000) for number in range(40))]
    answers = connect(proxy.port).together(calls)
    assert [answer.get("status") for answer in answers] == [413] + [None] * 40
    assert sorted(args[0] for args in written(bridge)) == list(range(40))


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    tls = {name: str(folder / f"{name}.pem") for name in ("ca", "cert", "key")}
    certificate = authority.issue_cert("localhost")
    authority.cert_pem.write_to_path(tls["ca"])
    certificate.cert_chain_pems[0].write_to_path(tls["cert"])
    certificate.private_key_pem.write_to_path(tls["key"])
    settings = 'tls = {{ cert = "{cert}", key = "{key}", client_ca = "{ca}" }}'.format(**tls)
    with contextlib.ExitStack() as stack:
        yield Bridge(stack, folder, settings=settings), tls


def test_tls_takes_a_private_authority_and_a_client_certificate(secured, stack, kind):
    bridge, tls = secured
    url = f"{kind[1]}s://localhost:{bridge.ports[kind[1]]}"
    assert Driver(stack, kind, url, tls=tls).enqueue("Mail", [], queue="plain")["queue"] == "plain"
    untrusting = Driver(stack, kind, url, tls={"cert": tls["cert"], "key": tls["key"]}, retry_for=0)
    assert untrusting.enqueue("Mail", [], queue="plain")["raised"] == "UnavailableError"
