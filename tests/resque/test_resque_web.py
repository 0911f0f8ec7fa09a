"""Against the real resque-web."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.admin.rig import add_failures, bulk, failure, queued_numbers
from tests.harness.waiting import until
from tests.harness.workers import Reply
from tests.resque.ruby import WRAPPER

MARKUP = "<script>alert(1)</script>"
UNREADABLE = [
    b"",
    b"plain text",
    b"\xff\xfe\x00",
    b'{"class":"A","args":[1e400]}',
    b'{"class":"A","args":["\xfc"]}',
    b'{"class":"A","args":' + b"[" * 99 + b"]" * 99 + b"}",
    json.dumps({"class": MARKUP, "args": []}).encode(),
    json.dumps({"class": WRAPPER, "args": []}).encode(),
    json.dumps({"class": WRAPPER, "args": [None]}).encode(),
    json.dumps({"class": WRAPPER, "args": [{"job_class": MARKUP}]}).encode(),
]


@pytest.fixture(params=["redis", "multi_queue"])
def failed(request, resque, serve, redis, webhook):
    """A route whose target aborts every job. Gives the path of the page that shows them."""
    webhook.answer = lambda delivery: 422
    serve(failure_backend=request.param, routes={"images": {"target": webhook.url}})
    if request.param == "redis":
        return "/failed"
    resque("Resque::Failure.backend = Resque::Failure::RedisMultiQueue")
    return "/failed/images_failed"


def wait_for_failures(resque, count):
    until(lambda: resque("Resque::Failure.count") == count)


def test_a_route_shows_as_a_worker_with_heartbeat_and_counts_until_it_stops(resque, serve, redis, webhook):
    webhook.answer = lambda delivery: 422 if b"Bad" in delivery.body else 200
    bridge = serve(routes={"images": {"target": webhook.url, "queues": ["images:large", "small"]}})
    redis.push("small", *(f'{{"class":"{name}","args":[]}}' for name in ("Good", "Good", "Bad")))
    until(lambda: resque("Resque.workers.map { [_1.processed, _1.failed] }") == [[3, 1]])
    worker = resque("Resque.workers.first.id")

    assert worker.endswith(f":{bridge.process.pid}:images_large,small")
    assert f"workers/{worker}" in html.unescape(resque('page("/workers")'))
    assert re.search(r"<td>3</td>\s*<td>1</td>", resque("page(input)", f"/workers/{worker}"))
    assert "0 of 1 Workers Working" in resque('page("/overview")')
    assert "resque.processed+=3" in resque('page("/stats.txt")')
    beat = resque("Resque.workers.first.heartbeat.to_i")
    assert abs(beat - datetime.now(UTC).timestamp()) < 60
    until(lambda: resque("Resque.workers.first.heartbeat.to_i") > beat)

    assert bridge.stop() == 0
    assert "0 Workers" in resque('page("/workers/all")')
    assert redis.client.keys(f"*{worker}*") == []


@pytest.mark.parametrize("why", ["same host, unknown pid", "stale heartbeat"])
def test_ruby_s_pruning_causes_no_phantom_failure(resque, serve, redis, webhook, why):
    webhook.answer = lambda delivery: webhook.closing.wait() and 200
    serve(routes={"images": {"target": webhook.url}})
    redis.push("images", '{"class":"Resize","args":[]}')
    webhook.wait_for(1)
    (worker,) = until(lambda: resque("Resque.workers.map(&:id)"))
    prune = """
        Resque.redis.del("pruning_dead_workers_in_progress")
        Resque.workers.each { _1.heartbeat!(Time.now - 3600) } if input == "stale heartbeat"
        Resque::Worker.new(input == "stale heartbeat" ? "other" : "*").prune_dead_workers
        Resque.workers.empty?
    """
    until(lambda: resque(prune, why))

    until(lambda: resque("Resque.workers.map(&:id)") == [worker])
    webhook.closing.set()
    until(lambda: resque("Resque.info[:processed]") == 1)
    assert (redis.failed(), len(webhook.deliveries)) == ([], 1)


def test_a_buried_job_displays_and_retry_delivers_it_again(resque, redis, webhook, failed):
    reply = {"error": "no such image", "exception": "Images::NotFound", "backtrace": ["resize.go:12"]}
    webhook.answer = lambda delivery: Reply(422, json.dumps(reply).encode())
    entry = json.dumps({"class": WRAPPER, "args": [{"job_class": "ResizeJob", "arguments": [2**70, 1.0]}]})
    redis.push("images", entry)
    wait_for_failures(resque, 1)

    page = resque("page(input)", failed)
    for text in ("<code>ResizeJob</code>", "<code>Images::NotFound</code>", "no such image", "resize.go:12"):
        assert text in page
    assert ">images" in resque('page("/failed")')

    webhook.answer = lambda delivery: 200
    resque("press_retry(input)", f"{failed}/requeue/0")
    again = webhook.wait_for(2)[1]
    assert (again.attempt, repr(json.loads(again.body))) == (1, repr(json.loads(entry)))
    assert "Retried" in resque("page(input)", failed)


def test_raw_entries_display_and_retry_delivers_their_own_bytes(resque, redis, webhook, failed):
    redis.push("images", *UNREADABLE)
    wait_for_failures(resque, len(UNREADABLE))

    page = resque("page(input)", failed)
    assert page.count("<code>Bridge::Raw</code>") == len(UNREADABLE)
    assert MARKUP not in page + resque('page("/failed")')

    webhook.answer = lambda delivery: 200
    for position in range(len(UNREADABLE)):
        resque("press_retry(input)", f"{failed}/requeue/{position}")
    again = webhook.wait_for(2 * len(UNREADABLE))[len(UNREADABLE) :]
    assert sorted(delivery.body for delivery in again) == sorted(UNREADABLE)


def test_hostile_text_from_a_target_stays_text(resque, redis, webhook, failed):
    hostile = json.dumps({"error": MARKUP, "exception": MARKUP, "backtrace": [MARKUP]}).encode()
    replies = [hostile, MARKUP.encode(), b"\xff\xfe\x00\xcb", b'{"error":"\\ud800","backtrace":[1,null]}']
    webhook.answer = lambda delivery: Reply(422, replies[json.loads(delivery.body)["args"][0]])
    redis.push("images", *(json.dumps({"class": "A", "args": [n, MARKUP]}) for n in range(len(replies))))
    wait_for_failures(resque, len(replies))

    page = resque("page(input)", failed)
    assert page.count("<code>Bridge::Aborted</code>") == len(replies)
    assert MARKUP not in page
    assert "&lt;script&gt;alert(1)" in page


def test_the_deepest_entry_that_is_buried_as_it_is_can_be_read_and_retried(resque, redis, webhook, failed):
    entry = b'{"class":"Deep","args":' + b"[" * 97 + b"]" * 97 + b"}"
    redis.push("images", entry)
    wait_for_failures(resque, 1)

    assert "<code>Deep</code>" in resque("page(input)", failed)
    resque("press_retry(input)", f"{failed}/requeue/0")
    assert webhook.wait_for(2)[1].body == entry


@pytest.mark.parametrize("request_", [{"all": True}, {"class": "Odd"}])
def test_a_bulk_retry_beside_retry_all_loses_no_job(resque, serve, redis, request_):
    bridge = serve(grpc=False)
    add_failures(redis, *(failure(n, "Odd" if n % 2 else "Even") for n in range(10_000)))
    with ThreadPoolExecutor() as pool:
        retry_all = pool.submit(resque, "Resque::Failure.requeue_all; nil")
        until(lambda: redis.client.llen("resque:queue:mail"))
        bulk(bridge, "retry", **request_)
        retry_all.result()
    assert set(queued_numbers(redis)) == set(range(10_000))
