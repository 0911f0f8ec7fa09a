"""The short cut and the ASGI path must agree, and both keep the limits on size and time."""

import contextlib
import json
import select
import socket
import struct
import sys
import threading
import time

import grpc
import pytest

from bridge.gateway.connection import HEAD_BYTES, MOST_PIPELINED
from bridge.v1 import gateway_pb2 as pb
from tests.gateway.callers import GrpcCaller, job, job_json
from tests.gateway.sites import TOKENS, running_site, token
from tests.gateway.wire import Wire, chunk, request
from tests.harness.service import Bridge
from tests.harness.waiting import until

JOB = job_json(job())
MAX_BODY = 4 << 20
HEALTH = request(path="/healthz", method="GET")
both_paths = pytest.mark.parametrize("chunked", [False, True], ids=["short cut", "ASGI"])


@pytest.fixture
def dial(site, exits):
    return lambda bridge=site.bridge: exits.enter_context(contextlib.closing(Wire(bridge.address)))


def numbered(n, **options):
    return request(job_json(job(queue="routed", args=[n])), **options)


def stored(site):
    return [(e["args"][0], e["bridge"]["id"]) for e in map(json.loads, site.redis.queue("routed"))]


@contextlib.contextmanager
def writes_held(site):
    site.redis.client.client_pause(20_000, all=False)
    try:
        yield
    finally:
        site.redis.client.client_unpause()


def caught_up(dial):
    """Returns once the service has read what was sent to it before."""
    wire = dial()
    assert [wire.ask(HEALTH).status for _ in range(2)] == [200, 200]


def in_one_piece(**options):
    return lambda wire, body, **more: wire.ask(request(body, **options, **more))


def byte_by_byte(**options):
    def send(wire, body, **more):
        for byte in request(body, **options, **more):
            wire.send(bytes([byte]))
            time.sleep(0.0002)
        return wire.answer()

    return send


def when_asked(wire, body, **more):
    answer = wire.ask(request(content_length=len(body), expect="100-Continue", **more))
    return wire.ask(body) if answer.status == 100 else answer


def behind_another(wire, body, **more):
    assert wire.ask(HEALTH + request(body, **more)).status == 200
    return wire.answer()


def then_half_closing(**options):
    def send(wire, body, **more):
        wire.send(request(body, **options, **more))
        wire.socket.shutdown(socket.SHUT_WR)
        return wire.answer()

    return send


H2C = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AAMAAABk"}
WAYS = {
    "chunked": in_one_piece(chunked=True),
    "HTTP/1.0": in_one_piece(version="1.0", host=None),
    "Connection: close": in_one_piece(connection="close"),
    "offering HTTP/2": in_one_piece(**H2C),
    "offering HTTP/2, chunked": in_one_piece(chunked=True, **H2C),
    "offering HTTP/2, byte by byte": byte_by_byte(**H2C),
    "byte by byte": byte_by_byte(),
    "chunked, byte by byte": byte_by_byte(chunked=True),
    "Expect": when_asked,
    "pipelined": behind_another,
    "half closed": then_half_closing(),
    "chunked, half closed": then_half_closing(chunked=True),
}
REQUESTS = [
    (202, JOB, {}),
    (202, JOB, {"idempotency_key": "k"}),
    (202, JOB, {"idempotency_key": "k"}),
    (409, job_json(job(args=[1])), {"idempotency_key": "k"}),
    (202, b'{"partial":true,"jobs":[%b,{}]}' % JOB, {"path": "/v1/jobs/batch"}),
    (422, b'{"jobs":[%b,{}]}' % JOB, {"path": "/v1/jobs/batch"}),
    (400, b"{", {}),
    (401, JOB, {"authorization": None}),
    (403, JOB, {"authorization": f"Bearer {token('mail')}"}),
]


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_sending_gives_what_the_short_cut_gives(site, dial, way):
    def results(send):
        site.clear()
        answers = [send(dial(), body, **more) for _, body, more in REQUESTS]
        for answer in answers:
            del answer.headers["date"]
            answer.headers.pop("connection", None)
            answer.body.get("jobs", [answer.body])[0].pop("id", None)
        return answers, site.redis.queue("plain")

    expected = results(in_one_piece())
    assert [answer.status for answer in expected[0]] == [status for status, _, _ in REQUESTS]
    assert results(WAYS[way]) == expected


def test_one_connection_serves_both_paths_in_turn(site, dial):
    wire = dial()
    options = [{}, {"chunked": True}, {}, H2C, {}, {"path": "/v1/jobs?key=1"}, {}]
    ids = []
    for n, more in enumerate(options):
        ids.append(wire.ask(numbered(n, **more)).body["id"])
        assert wire.ask(request(JOB, authorization=None, **more)).status == 401
        assert wire.ask(request(b"{", **more)).status == 400
    assert stored(site) == list(enumerate(ids))


@pytest.mark.parametrize(
    "options",
    [
        {"connection": "close"},
        {"connection": "close", "chunked": True},
        {"version": "1.0"},
        H2C | {"connection": "upgrade, close"},
    ],
    ids=["short cut", "ASGI", "HTTP/1.0", "upgrade"],
)
def test_the_connection_ends_when_the_client_asks(site, dial, options):
    wire = dial()
    answer = wire.ask(numbered(0, **options) + numbered(1))
    assert (answer.status, answer.headers["connection"]) == (202, "close")
    assert wire.ended()
    assert stored(site) == [(0, answer.body["id"])]


def test_pipelined_requests_are_written_and_answered_in_order(site, dial):
    wire = dial()
    wire.send(b"".join(request(b"{") + numbered(n, chunked=n % 3 == 1) for n in range(30)))
    answers = [wire.answer() for _ in range(60)]
    assert [answer.status for answer in answers] == [400, 202] * 30
    assert stored(site) == list(enumerate(answer.body["id"] for answer in answers[1::2]))


def test_a_pipeline_has_a_limit(site, dial):
    wire = dial()
    with writes_held(site):
        wire.send(b"".join(map(numbered, range(MOST_PIPELINED + 20))))
        caught_up(dial)
    statuses = [wire.answer().status for _ in range(MOST_PIPELINED + 2)]
    assert statuses == [202] * (MOST_PIPELINED + 1) + [429]
    assert wire.ended()
    assert len(stored(site)) == MOST_PIPELINED + 1


@both_paths
@pytest.mark.parametrize(
    "junk", [b"junk\r\n\r\n", request(JOB, chunked=True)[:-5] + b"zz\r\n"], ids=["head", "body"]
)
def test_a_broken_request_does_not_cost_the_one_before_its_answer(site, dial, chunked, junk):
    wire = dial()
    assert wire.ask(numbered(0, chunked=chunked) + junk).status == 202
    assert wire.answer().status == 400
    assert wire.ended()
    assert not site.redis.queue("plain")


@pytest.mark.parametrize(
    "data",
    [
        request(JOB, host=None),
        request(JOB, Host="twice"),
        request(JOB, chunked=True, content_length=5),
        request(JOB, Content_Length=1),
        request(JOB, content_length="-1"),
        request(method="CONNECT", path="localhost:1"),
    ],
    ids=["no host", "two hosts", "two framings", "two lengths", "negative length", "CONNECT"],
)
def test_a_request_that_could_be_read_two_ways_is_refused(site, dial, data):
    wire = dial()
    assert wire.ask(data).body["status"] == 400
    assert wire.ended()
    assert not site.written()


def test_a_trailer_is_not_taken_for_a_header(dial):
    data = request(JOB, chunked=True, authorization=None)[:-2]
    assert dial().ask(data + f"authorization: Bearer {token('app')}\r\n\r\n".encode()).status == 401


@both_paths
def test_a_client_gone_before_its_request_ends_writes_nothing(site, dial, chunked):
    wire = dial()
    wire.send(request(JOB + b" " * 9, chunked=chunked)[:-5])
    caught_up(dial)
    wire.close()
    caught_up(dial)
    assert dial().ask(numbered(0)).status == 202
    assert not site.redis.queue("plain")


def test_clients_that_leave_do_not_disturb_those_in_the_same_write(site, dial, rpc):
    wires = [dial() for _ in range(12)]
    with writes_held(site):
        for n, wire in enumerate(wires):
            wire.send(numbered(n, chunked=n % 4 > 1) + HEALTH * (n % 3))
        call = rpc.stub.Enqueue.future
        metadata = list(rpc.metadata.items())
        calls = [call(enqueue_request(n), metadata=metadata) for n in range(12, 16)]
        caught_up(dial)
        for wire in wires[::2]:
            wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            wire.close()
        for call in calls[::2]:
            call.cancel()
        caught_up(dial)
    ids = [wire.answer().body["id"] for wire in wires[1::2]] + [
        call.result(20).job.id for call in calls[1::2]
    ]
    assert sorted(pair for pair in stored(site) if pair[0] % 2) == list(
        zip(range(1, 16, 2), ids, strict=True)
    )
    assert "traceback" not in site.bridge.log_text.lower()


def enqueue_request(n):
    return pb.EnqueueRequest(job=pb.Job(class_name="Job", queue="routed", args_json=f"[{n}]"))


class TestSizes:
    @both_paths
    def test_headers_have_a_limit(self, site, dial, chunked):
        assert dial().ask(request(JOB, chunked=chunked, padding="x" * (HEAD_BYTES - 300))).status == 202
        assert dial().ask(request(JOB, chunked=chunked, padding="x" * HEAD_BYTES)).status == 431
        assert len(site.redis.queue("plain")) == 1

    @pytest.mark.parametrize(
        ("start", "piece"),
        [
            (b"GET /", b"x"),
            (b"GET / HTTP/1.1\r\nx: ", b"x"),
            (b"GET / HTTP/1.1\r\n", b"a: b\r\n"),
            (request(JOB, chunked=True)[:-2], b"a: b\r\n"),
        ],
        ids=["path", "value", "headers", "trailers"],
    )
    def test_an_endless_head_is_cut_off(self, dial, start, piece):
        wire = dial()
        wire.send(start)
        caught_up(dial)
        assert wire.ask(piece * (40_000 // len(piece))).status == 431
        assert wire.ended()

    @both_paths
    def test_a_body_may_be_exactly_as_large_as_the_limit(self, dial, chunked):
        assert dial().ask(request(JOB.ljust(MAX_BODY), chunked=chunked)).status == 202
        assert dial().ask(request(JOB.ljust(MAX_BODY + 1), chunked=chunked)).status == 413

    def test_a_length_past_the_limit_is_refused_before_the_body(self, dial):
        assert dial().ask(request(content_length=10**12)).status == 413

    def test_an_endless_chunked_body_is_refused_and_not_kept(self, site, dial):
        wire = dial()
        before = site.bridge.resident_mb()
        wire.send(request(chunked=True)[:-5])
        for _ in range(100):
            wire.send(chunk(b" " * (1 << 20)))
        assert wire.answer().status == 413
        assert site.bridge.resident_mb() - before < 50

    @pytest.mark.parametrize(("status", "more"), [(413, {}), (401, {"authorization": None})])
    def test_a_client_that_sends_all_before_it_reads_gets_its_refusal(self, dial, status, more):
        wire = dial()
        assert wire.ask(request(b" " * (20 << 20), connection="close", **more)).status == status
        assert wire.ended()


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/jobs/batch", "/v1/queues/bytes/raw"])
def test_the_token_is_checked_before_the_body_is_read(dial, path):
    head = {"path": path, "content_length": 100, "authorization": "Bearer wrong"}
    assert dial().ask(request(**head)).status == 401
    wire = dial()
    answer = wire.ask(request(**head, expect="100-continue"))
    assert (answer.status, answer.headers["connection"]) == (401, "close")
    assert wire.ended()


def patched(statement):
    """A prefix that runs the real command after `statement`."""
    imports = (
        "import sys; from bridge.cli import main; from bridge.gateway import admission, connection, limits"
    )
    return [sys.executable, "-c", f"{imports}; {statement}; sys.argv = sys.argv[3:]; main()"]


def test_a_fault_of_ours_is_a_500_and_is_logged_on_both_paths(tmp_path, redis, dial, exits):
    config = {"redis": redis.url, "tokens": TOKENS, "grpc": False}
    bridge = Bridge(tmp_path, config, "gateway", prefix=patched("admission.Admission.submit = None"))
    exits.callback(bridge.close)
    first, second = (dial(bridge).ask(request(JOB, chunked=chunked)) for chunked in (False, True))
    assert (first.status, first.body) == (500, second.body)
    until(lambda: sum("TypeError" in line.get("traceback", "") for line in bridge.logs()) == 2)


def test_slow_and_idle_clients_are_cut_off_but_not_those_that_wait_for_us(tmp_path, dial, exits):
    routes = {"routed": {"target": "http://127.0.0.1:9/never"}}
    prefix = patched(
        "connection.HEAD_TIME, connection.BODY_TIME, connection.IDLE_TIME = 1, 1, 3;"
        "limits.HEAD_TIME = limits.BODY_TIME = 1"
    )
    site = exits.enter_context(running_site(tmp_path, prefix=prefix, tokens=TOKENS, routes=routes))
    rpc, over = GrpcCaller(site.bridge.grpc_address, token("app")), threading.Event()
    exits.callback(rpc.close)
    exits.callback(over.set)
    job_id = rpc.enqueue(job(queue="routed", track=True))["id"]

    start = time.monotonic()
    silent, used, waiting, trickling, *stalled = (dial(site.bridge) for _ in range(7))
    assert used.ask(request(JOB)).status == 202
    waiting.send(request(path=f"/v1/jobs/{job_id}?wait=4.5s", method="GET"))
    for wire, data in zip(
        stalled, [HEALTH[:-2], request(JOB)[:-1], request(JOB, chunked=True)[:-1]], strict=True
    ):
        wire.send(data)
    enqueue = rpc.channel.stream_unary("/bridge.v1.GatewayService/Enqueue")
    call = enqueue.future(iter(over.wait, True), metadata=list(rpc.metadata.items()))

    trickling.send(b"GET /")
    until(lambda: select.select([trickling.socket], [], [], 0.1)[0] or trickling.send(b"x"))
    assert time.monotonic() - start > 1
    assert [(wire.answer().status, wire.ended()) for wire in (trickling, *stalled)] == [(408, True)] * 4
    assert call.exception(20).code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert silent.ended()
    assert used.ended()
    assert time.monotonic() - start > 3
    assert waiting.answer().body["state"] == "queued"
    assert len(site.redis.queue("plain")) == 1
