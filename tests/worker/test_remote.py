"""What webhook and gRPC targets are sent, and how their replies are read."""

import base64
import contextlib
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import grpc
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from bridge.v1.worker_pb2 import PerformResponse
from tests.harness.ports import free_port
from tests.harness.service import environment
from tests.harness.waiting import until
from tests.harness.workers import GrpcWorker, Reply
from tests.worker.stage import FAILED, SUCCESS, Say, entry, examples, with_options

both = pytest.mark.parametrize("kind", ["webhook", "grpc"])
only_grpc = pytest.mark.parametrize("kind", ["grpc"])

OLD, NEW, OTHER = ("whsec_" + base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2, 3))
# SHA-256's block has 64 bytes, and a longer key is hashed first.
KEYS_OF_ANY_LENGTH = ["whsec_" + base64.b64encode(bytes(range(n))).decode() for n in (1, 63, 64, 65, 200)]


def verify(secret, delivery):
    body = delivery.body
    if not isinstance(body, bytes):
        body = body.raw if body.HasField("raw") else f"{body.class_name}\n{body.args_json}"
    Webhook(secret).verify(body, delivery.headers, json_parse=False)


def attempts_by_argument(route):
    return {route.args(d)[0]: d.attempt for d in route.deliveries}


@both
@pytest.mark.parametrize("options", [{"secret": NEW}, {"secret": [NEW, OLD]}], ids=["one", "rotating"])
def test_standard_webhooks_verifies_every_attempt(route, options):
    route.says(FAILED, SUCCESS)
    route.push('{"class":"Job","args":["ü",1.0]}', "plain text")
    good = [NEW] if options["secret"] == NEW else [NEW, OLD]
    for delivery in route.wait_for(4):
        assert delivery.headers["webhook-id"] == delivery.id
        for secret in good:
            verify(secret, delivery)
        with pytest.raises(WebhookVerificationError):
            verify(OTHER, delivery)


@pytest.mark.parametrize("options", [{"secret": KEYS_OF_ANY_LENGTH}], ids=["lengths"])
def test_a_key_of_any_length_signs_as_hmac_does(route, options):
    route.push(entry())
    (delivery,) = route.wait_for(1)
    for secret in KEYS_OF_ANY_LENGTH:
        verify(secret, delivery)


@both
@with_options(secret=NEW, headers={"Authorization": "Bearer hush-hush"}, max_attempts=2)
def test_extra_headers_are_sent_and_no_secret_is_logged_or_stored(route):
    route.says(FAILED)
    route.push(entry())
    until(lambda: route.logs("job buried"))
    assert route.deliveries[0].headers["authorization"] == "Bearer hush-hush"
    for text in (route.stage.bridge.log_text, str(route.failed())):
        assert "hush-hush" not in text
        assert NEW.removeprefix("whsec_") not in text


@pytest.mark.parametrize("text", ["\\u00fc", "ü", "x" * 10_000], ids=["ascii", "utf-8", "long"])
def test_a_webhooks_body_is_the_entry_byte_for_byte(route, text):
    payload = b'{ "args": [1.10, "%b"],\n"class": "Job", "id": "php" }' % text.encode()
    route.push(payload)
    (delivery,) = route.wait_for(1)
    assert (delivery.body, delivery.headers["content-type"]) == (payload, "application/json")
    assert abs(int(delivery.headers["webhook-timestamp"]) - time.time()) < 60
    assert not {"webhook-signature", "bridge-token", "traceparent"} & delivery.headers.keys()


@pytest.mark.parametrize("options", [{}, {"abort_on": [404]}], ids=["default", "abort_on"])
@with_options(concurrency=1)
def test_a_status_means_success_failed_or_abort(route, options):
    # No five in a row that would open the breaker.
    statuses = [200, 401, 403, 201, 429, 502, 204, 503, 504, 299, 301, 400, 404, 410, 413, 422, 500]
    route.answer = lambda d: route.args(d)[0] if d.attempt == 1 else 200
    route.push(*map(entry, statuses))
    route.drain()

    aborts = options.get("abort_on", [410, 413, 422])
    assert [failure["payload"]["args"][0] for failure in route.failed()] == aborts
    assert attempts_by_argument(route) == {s: 1 if s < 300 or s in aborts else 2 for s in statuses}


@only_grpc
@with_options(concurrency=1)
def test_a_grpc_status_means_failed_or_abort(route):
    codes = [code.name for code in grpc.StatusCode if code.name != "OK"]
    route.answer = lambda d: grpc.StatusCode[route.args(d)[0]] if d.attempt == 1 else None
    route.push(*map(entry, codes))
    route.drain()

    aborts = ["INVALID_ARGUMENT", "FAILED_PRECONDITION", "OUT_OF_RANGE"]
    assert [failure["payload"]["args"][0] for failure in route.failed()] == aborts
    assert attempts_by_argument(route) == {code: 1 if code in aborts else 2 for code in codes}


@both
@with_options(timeout="1s", max_attempts=1)
def test_no_answer_within_the_timeout_is_a_failed_attempt(route):
    route.answer = lambda d: route.hang()
    route.push(entry())
    route.drain()
    (failure,) = route.failed()
    assert failure["exception"] == "Bridge::Failed"
    assert ("no answer in 1 s" if route.kind == "webhook" else "DEADLINE_EXCEEDED") in failure["error"]


@with_options(max_attempts=1)
def test_a_redirect_is_not_followed(route):
    route.answer = lambda d: Reply(route.args(d)[0], headers={"location": route.worker.url + "/moved"})
    route.push(entry(302), entry(307))
    route.drain()
    assert sorted(failure["error"] for failure in route.failed()) == ["HTTP 302", "HTTP 307"]
    assert len(route.deliveries) == 2


@both
def test_a_retry_waits_as_long_as_the_worker_asks(route):
    route.says(Say("failed", retry_after=1), SUCCESS)
    route.push(entry())
    first, second = route.wait_for(2)
    assert second.at - first.at >= 0.995


def test_retry_after_may_be_seconds_a_date_or_junk(route):
    in_an_hour = time.time() + 3600
    backoff, hour = pytest.approx(0.02, abs=0.005), pytest.approx(3600, abs=60)
    cases = [
        ("3", 3),
        (formatdate(in_an_hour, usegmt=True), hour),
        (time.asctime(time.gmtime(in_an_hour)), hour),
        ("9" * 400, 86_400),
        *((junk, backoff) for junk in ("soon", "-5", "nan", "\xff\xb2", "", formatdate(0, usegmt=True))),
    ]
    route.answer = lambda d: (
        Reply(500, headers={"retry-after": cases[int(d.id)][0]}) if d.attempt == 1 else 200
    )
    route.push(*(entry(id=str(n)) for n in range(len(cases))))
    until(lambda: len(route.logs("job will be retried")) + len(route.failed()) >= len(cases))

    lines = sorted(route.logs("job will be retried"), key=lambda line: int(line["id"]))
    assert [line["delay"] for line in lines] == [delay for _, delay in cases]
    assert {line["reason"] for line in lines} == {"HTTP 500"}


def test_bridge_result_is_read_in_any_case_and_junk_is_unexpected(route):
    route.answer = lambda d: Reply(500, headers={"Bridge-Result": route.args(d)[0]})
    route.push(entry("Success"), entry("\xfc"), entry("done"))
    route.drain()
    assert [failure["exception"] for failure in route.failed()] == ["Bridge::UnexpectedResult"] * 2
    assert len(route.deliveries) == 3


@both
def test_a_workers_details_go_into_the_failed_entry(route):
    details = {"error": "no user", "exception": "Mail::NotFound", "backtrace": ["a.rb:1", "b.rb:2"]}
    if route.kind == "grpc":
        route.says(PerformResponse(result="RESULT_ABORT", **details))
    else:
        route.says(Reply(422, b"\xef\xbb\xbf" + json.dumps(details).encode()))
    route.push(entry())
    route.drain()
    assert details.items() <= route.failed()[0].items()


@with_options(max_attempts=2)
def test_any_reply_makes_a_failed_entry_that_resque_can_show(route):
    bodies = [
        b"\xff\xfe\x00\xcb",
        b'{"error":"\xff"}',
        b'{"error":"\\ud800"}',
        b'{"error":{"code":1e400}}',
        b'{"error":{"code":7},"exception":"<script>","backtrace":[1,null,[]]}',
        b"[" * 60_000,
        b'{"error":' + b"[" * 900 + b"]" * 900 + b"}",
        b"x" * 1_000_000,
    ]
    route.answer = lambda d: Reply(500, bodies[route.args(d)[0]])
    route.push(*map(entry, range(len(bodies))))
    route.drain()

    assert len(route.failed()) == len(bodies)
    for failure in route.failed():
        assert failure["exception"] == "Bridge::Failed"
        assert 0 < len(failure["error"].encode()) < 65_536
        assert all(isinstance(line, str) for line in failure["backtrace"])


@with_options(retry=False, concurrency=4)
@pytest.mark.parametrize("linger", [0, 0.002])
def test_a_target_that_closes_each_connection_unannounced_fails_no_job(route, linger):
    def reply_and_close(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
        time.sleep(linger)

    route.says(reply_and_close)
    route.push(*map(entry, range(200)))
    route.drain()
    assert not route.failed()
    assert sorted(route.args(d)[0] for d in route.deliveries) == list(range(200))


@with_options(max_attempts=1)
def test_a_connection_that_ends_without_a_proper_reply_is_a_failed_attempt(route):
    replies = [b"", b"SSH-2.0\r\n", b"HTTP/1.1 200 OK\r\ncontent-"]
    route.answer = lambda d: lambda connection: connection.sendall(replies[route.args(d)[0]])
    route.push(*map(entry, range(3)))
    route.drain()
    assert [failure["error"].split(":")[0] for failure in route.failed()] == ["connection lost"] * 3


@with_options(max_attempts=1)
def test_the_status_decides_when_a_reply_trickles_stalls_or_never_ends(route):
    pieces = {"flood": (b"x" * 65_536, 0), "trickle": (b"x", 0.05), "stall": (b"", 0.05)}
    hung_up = []

    def answer(delivery):
        status, manner = route.args(delivery)
        piece, pause = pieces[manner]

        def write(connection):
            connection.sendall(b"HTTP/1.1 %d X\r\ncontent-length: 999999999999\r\n\r\n" % status)
            try:
                while not route.worker.closing.wait(pause):
                    connection.sendall(piece)
                    if not piece and not connection.recv(1, socket.MSG_PEEK):
                        break
            finally:
                hung_up.append(manner)

        return write

    route.answer = answer
    before = route.stage.bridge.resident_mb()
    route.push(*(entry(status, manner) for status in (200, 500) for manner in pieces))
    route.drain()

    assert sorted(f["payload"]["args"] for f in route.failed()) == [[500, m] for m in sorted(pieces)]
    until(lambda: len(hung_up) == 6)
    assert route.stage.bridge.resident_mb() - before < 20


@with_options(timeout="1s", max_attempts=1)
def test_headers_that_trickle_do_not_stretch_the_timeout(route):
    def write(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nx: ")
        while not route.worker.closing.wait(0.05):
            connection.sendall(b"x")

    route.says(write)
    route.push(entry())
    route.drain()
    assert route.failed()[0]["error"] == "no answer in 1 s"


@only_grpc
@with_options(max_attempts=2)
def test_jobs_too_large_for_a_grpc_worker_are_not_taken_for_an_outage(route):
    route.push(*[entry("x" * (4 << 20))] * 5)
    route.drain()
    assert ["RESOURCE_EXHAUSTED" in failure["error"] for failure in route.failed()] == [True] * 5
    assert not route.logs("breaker")
    route.redis.client.delete("resque:failed")


def test_a_grpc_reply_that_is_no_perform_response_is_not_a_success(stage):
    server = grpc.server(ThreadPoolExecutor(1))
    perform = grpc.unary_unary_rpc_method_handler(lambda *_: b"\xff")
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("bridge.v1.WorkerService", {"Perform": perform})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    stage.callback(lambda: server.stop(0).wait())
    route = stage.add("grpc", target=f"grpc://127.0.0.1:{port}", retry=False)
    stage.start()
    route.push(entry())
    route.drain()
    assert [failure["error"] for failure in route.failed()] == ["the reply is not a PerformResponse"]


def test_a_grpc_error_with_a_long_message_keeps_its_status(stage):
    class Wordy(GrpcWorker):
        def Perform(self, request, context):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "x" * json.loads(request.args_json)[0])

    worker = stage.enter_context(contextlib.closing(Wordy()))
    route = stage.add("grpc", target=worker.url, concurrency=1, retry=False)
    stage.start()
    route.push(entry(30_000), *[entry(100_000)] * 5)
    route.drain()
    assert [failure["exception"] for failure in route.failed()] == ["Bridge::Aborted"] + [
        "Bridge::Failed"
    ] * 5
    assert not route.logs("breaker")


def test_the_manuals_worker_takes_signed_jobs_and_no_others(stage):
    port = free_port()
    (program,) = examples("workers.md", "python")
    command = [sys.executable, "-c", program.replace("9000", str(port))]
    worker = stage.enter_context(
        subprocess.Popen(command, env=environment(THUMBS_SECRET=NEW), stdout=subprocess.PIPE, text=True)
    )
    stage.callback(worker.kill)
    target = f"http://127.0.0.1:{port}"
    signed = stage.add("webhook", "signed", target=target, secret=NEW, max_attempts=1000)
    forged = stage.add("webhook", "forged", target=target, secret=OTHER, retry=False)
    stage.start()
    for route in (signed, forged):
        route.push(entry(route.name, 200))
        route.drain()
    worker.kill()
    assert worker.stdout.read() == "resizing signed 200\n"
    assert forged.failed()[0]["error"].startswith("HTTP 401")


@pytest.mark.parametrize("kind", ["webhook"])
@with_options(retry=False)
def test_a_job_that_is_not_to_be_retried_is_sent_once_though_its_worker_crashes(route):
    route.push(entry("fine"))
    route.drain()
    route.says(lambda connection: None)
    route.push(entry("fatal"))
    route.drain()
    assert [route.args(delivery) for delivery in route.deliveries] == [["fine"], ["fatal"]]
