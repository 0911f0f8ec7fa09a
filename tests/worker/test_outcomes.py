"""What becomes of a job: the same over webhook, gRPC and Python targets."""

import base64
import json
import time
import uuid
from datetime import datetime
from itertools import pairwise

import pytest

from tests.harness.waiting import holds_for, until
from tests.worker.stage import ABORT, FAILED, KINDS, SUCCESS, Crowd, Say, entry, with_options

pytestmark = pytest.mark.parametrize("kind", KINDS)

WRAPPER = b'{"class":"ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper","args":%b}'
EXACT = b'[9007199254740993,1.0,[],{},null,{"b":1,"a":"\xc3\xbc\xf0\x9f\x99\x82"}]'


def wrapped(original):
    return {"class": "Bridge::Raw", "args": [base64.b64encode(original).decode()]}


def test_a_job_that_succeeds_is_sent_once_and_deleted(route):
    route.says(SUCCESS)
    route.push(entry(1), entry(2, id="from-the-receipt"))
    route.drain()

    first, second = sorted(route.deliveries, key=route.args)
    assert (first.queue, first.attempt, route.content(first)) == (route.name, 1, entry(1))
    assert first.id != second.id == "from-the-receipt"
    assert not route.failed()


def test_each_result_has_its_outcome(route):
    answers = {
        "named success": (Say("success", named=True), 1, None),
        "failed": (FAILED, 2, None),
        "named failed": (Say("failed", named=True), 2, None),
        "abort": (ABORT, 1, "ValueError" if route.kind == "python" else "Bridge::Aborted"),
        "named abort": (Say("abort", named=True), 1, "Bridge::Aborted"),
        "expired": (Say("expired"), 1, None),
        "unexpected": (Say("unexpected"), 1, "Bridge::UnexpectedResult"),
        "pending on a route without long jobs": (Say("pending", named=True), 1, "Bridge::UnexpectedResult"),
    }
    route.answer = lambda d: answers[route.args(d)[0]][0] if d.attempt == 1 else SUCCESS
    route.push(*map(entry, answers))
    route.drain()

    buried = {failure["payload"]["args"][0]: failure["exception"] for failure in route.failed()}
    sent = [route.args(delivery)[0] for delivery in route.deliveries]
    assert {name: (sent.count(name), buried.get(name)) for name in answers} == {
        name: expected[1:] for name, expected in answers.items()
    }


@with_options(max_attempts=3)
def test_a_job_out_of_attempts_is_buried_whole_as_resque_would(route):
    route.says(Say("failed", named=route.kind == "grpc", error="no such <user>"))
    payload = b'{"class":"Job","args":%b,"queue_time":1.50}' % EXACT
    route.push(payload)
    route.drain()

    assert [d.attempt for d in route.deliveries] == [1, 2, 3]
    assert len({d.id for d in route.deliveries}) == 1
    assert all(EXACT in route.content(d) for d in route.deliveries)
    (failure,) = route.failed()
    assert any(b'"payload":' + payload in text for text in route.redis.client.lrange("resque:failed", 0, -1))
    assert failure["error"] == "no such <user>"
    assert failure["worker"].split(":")[2] == route.name
    assert isinstance(failure["backtrace"], list)
    assert uuid.UUID(failure["failure_id"]).version == 4
    failed_at = datetime.strptime(failure["failed_at"].replace("UTC", "+0000"), "%Y/%m/%d %H:%M:%S %z")
    assert abs(failed_at.timestamp() - time.time()) < 60


@with_options(max_attempts=2)
def test_a_jobs_own_max_attempts_beats_the_routes(route):
    route.says(FAILED)
    route.push(entry("more", max_attempts=4), entry("fewer", max_attempts=1))
    route.drain()
    assert sorted(route.args(d)[0] for d in route.deliveries) == ["fewer"] + ["more"] * 4


@with_options(retry=False)
def test_retry_false_beats_what_the_job_asks(route):
    route.says(FAILED)
    route.push(entry(max_attempts=5))
    route.drain()
    assert len(route.deliveries) == len(route.failed()) == 1


@with_options(bury=False, max_attempts=1)
def test_bury_false_deletes_jobs_that_failed_for_good(route):
    route.answer = lambda d: Say(route.args(d)[0])
    route.push(entry("failed"), entry("abort"), entry("unexpected"))
    route.drain()
    until(lambda: len(route.logs("job failed and was deleted")) == 3)
    assert not route.failed()


@with_options(max_attempts=5, backoff={"first": "100ms", "max": "400ms"})
def test_the_backoff_doubles_up_to_its_maximum(route):
    route.says(FAILED)
    route.push(entry())
    route.drain()

    delays = [line["delay"] for line in route.logs("job will be retried")]
    assert delays == pytest.approx([0.1, 0.2, 0.4, 0.4], rel=0.201)
    for delay, (earlier, later) in zip(delays, pairwise(route.deliveries), strict=True):
        assert later.at - earlier.at >= delay - 0.005


@with_options(concurrency=1, backoff={"first": "1h"})
def test_a_job_that_waits_for_its_retry_holds_no_place(route):
    route.answer = lambda d: Say(route.args(d)[0])
    route.push(entry("failed"), entry("success"))
    assert [route.args(d) for d in route.wait_for(2)] == [["failed"], ["success"]]


@with_options(finished={"queue": "{name}.done"})
def test_a_finished_job_moves_as_a_new_job(route):
    route.push(b'{"class":"Job","args":%b,"bridge":{"id":"old","max_attempts":2}}' % EXACT, b"\xff text")
    route.drain()

    moved = sorted(route.redis.queue(f"{route.name}.done"))
    assert json.loads(moved[0]) == wrapped(b"\xff text")
    assert moved[1:] == [b'{"class":"Job","args":%b}' % EXACT]
    assert route.redis.client.sismember("resque:queues", f"{route.name}.done")


@with_options(finished={"queue": "{name}.raw"})
def test_a_raw_entry_moves_to_a_raw_queue_as_it_is(route):
    route.push(b"\xff text")
    route.drain()
    assert route.redis.queue(f"{route.name}.raw") == [b"\xff text"]


@pytest.mark.parametrize(
    "options", [{"expired": how} for how in ("delete", "bury", {"queue": "{name}.late"})]
)
def test_an_expired_job_is_deleted_buried_or_moved(route, options):
    route.says(Say("expired"))
    route.push(entry("too old", expires_at=time.time() - 5), entry("said so", expires_at=time.time() + 999))
    route.drain()

    assert [route.args(d) for d in route.deliveries] == [["said so"]]
    how = options["expired"]
    assert [f["exception"] for f in route.failed()] == (["Bridge::Expired"] * 2 if how == "bury" else [])
    moved = sorted(route.redis.queue(f"{route.name}.late"))
    assert moved == ([entry("said so"), entry("too old")] if isinstance(how, dict) else [])
    until(lambda: len(route.logs("job expired")) == 2)


@with_options(expired="bury", max_attempts=1000)
def test_expiry_is_checked_before_every_attempt(route):
    route.says(FAILED)
    route.push(entry(expires_at=time.time() + 1.5))
    route.drain()
    assert route.deliveries
    assert [failure["exception"] for failure in route.failed()] == ["Bridge::Expired"]


def test_entries_that_resque_cannot_read_are_forwarded_then_buried_wrapped(route):
    bad = [b"", b'{"class":"Job","args":[1', b"null", b"\xff\x00", b'{"class":"Job","args":["\xfc"]}']
    bad += [WRAPPER % args for args in (b"[]", b"[null]", b'[{"job_class":"<b>"}]')]
    bad += [b'{"class":"<b>","args":[]}', b'{"class":"Job","args":[1e400]}']
    bad += [b'{"class":"Job","args":%b}' % (b"[" * depth + b"]" * depth) for depth in (99, 100_000)]
    route.answer = lambda d: SUCCESS if route.content(d) == entry("good") else ABORT
    route.push(*bad, entry("good"))
    route.drain()

    assert sorted(map(route.content, route.deliveries)) == sorted([*bad, entry("good")])
    payloads = [failure["payload"] for failure in route.failed()]
    assert sorted(payloads, key=str) == sorted(map(wrapped, bad), key=str)


def test_a_wrapped_entry_is_delivered_as_the_original_bytes(route):
    route.push(json.dumps(wrapped(b"\xff\x00 text")))
    (delivery,) = route.wait_for(1)
    assert route.content(delivery) == b"\xff\x00 text"
    if route.kind != "grpc":
        assert delivery.headers["content-type"] == "application/octet-stream"


def test_marks_that_are_not_ours_do_not_stop_a_job(route):
    marks = [{"id": "a\r\nx: y"}, {"id": 7}, {"traceparent": "é\n"}, {"expires_at": "soon"}]
    route.push(*(entry(**mark) for mark in marks), b'{"class":"Job","args":[],"bridge":null}')
    route.drain()
    assert [d.attempt for d in route.deliveries] == [1] * 5
    assert not route.failed()


def test_identical_entries_are_separate_jobs(route):
    route.push(*[entry()] * 4)
    route.drain()
    assert len({d.id for d in route.deliveries}) == len(route.deliveries) == 4


@with_options(queues=["{name}.high", "{name}.low"], concurrency=1)
def test_earlier_queues_go_first_and_each_in_order(route):
    with route.redis.client.pipeline() as together:
        together.rpush(f"resque:queue:{route.name}.low", entry(3), entry(4), entry(5))
        together.rpush(f"resque:queue:{route.name}.high", entry(0), entry(1), entry(2))
        together.execute()
    assert [route.args(d)[0] for d in route.wait_for(6)] == list(range(6))


@pytest.mark.parametrize("options", [{"concurrency": 3}, {"concurrency": 41}], ids=["few", "many"])
def test_concurrency_is_used_and_not_exceeded(route, options):
    places = options["concurrency"]
    # Left asleep with places to fill, a consumer would look again only after five seconds.
    route.answer = crowd = Crowd(lambda: (route.wait_for(places, timeout=3), time.sleep(0.05)))
    route.push(*map(entry, range(4 * places)))
    route.drain()
    assert (crowd.peak, len(route.deliveries)) == (places, 4 * places)


def test_the_route_shows_as_a_resque_worker_with_its_counts(route):
    client = route.redis.client
    ending = f":{route.name}".encode()
    (worker,) = until(lambda: [w for w in client.smembers("resque:workers") if w.endswith(ending)])
    route.answer = lambda d: Say(route.args(d)[0]) if d.attempt == 1 else SUCCESS
    route.push(entry("success"), entry("failed"), entry("abort"))
    route.drain()
    assert client.mget(b"resque:stat:processed:" + worker, b"resque:stat:failed:" + worker) == [b"3", b"1"]


def test_resques_pause_stops_the_route(route):
    route.redis.client.set("resque:pause-all-workers", "true")
    try:
        route.push(entry())
        holds_for(lambda: not route.deliveries, 0.3)
    finally:
        route.redis.client.delete("resque:pause-all-workers")
    route.wait_for(1)


@with_options(max_attempts=3)
def test_each_retry_burial_and_expiry_has_a_log_line_without_arguments(route):
    # A worker's error often repeats the arguments. A Python callback's own exception is logged.
    route.says(Say("failed", named=True, error="bad card 4111-1111"))
    route.push(entry("4111-1111", id="fails"), entry("4111-1111", id="late", expires_at=1))
    route.drain()

    until(lambda: route.logs("job buried"))
    expected = {
        "job will be retried": [("fails", 1), ("fails", 2)],
        "job buried": [("fails", 3)],
        "job expired": [("late", 1)],
    }
    for message, attempts in expected.items():
        assert [(line["id"], line["attempt"]) for line in route.logs(message)] == attempts
        assert all(line["class"] == "Job" and line["reason"] for line in route.logs(message))
    assert not any("4111-1111" in process.log_text for process in route.stage.processes)
