import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from bridge.store.failed_entry import FailedEntry, digest_of
from bridge.store.failed_time import parse_time
from tests.admin.rig import add_failures, bulk, failed_numbers, failure, queued_numbers, running
from tests.harness.waiting import until

WRAPPER = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("failed")) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    return shared.clean()


def page(bridge, **query):
    response = bridge.http.get("/v1/admin/failed", params=query)
    assert response.status_code == 200, response.text
    return response.json()


def numbers(jobs):
    return [json.loads(job["payload"])["args"][0] for job in jobs]


def every_page(bridge, **query):
    jobs, cursor = [], ""
    while cursor is not None:
        answer = page(bridge, cursor=cursor, **query)
        jobs, cursor = jobs + answer["jobs"], answer["next"]
    return jobs


def test_pages_go_from_newest_to_oldest(rig):
    add_failures(rig.redis, *map(failure, range(450)))
    first = page(rig.bridge)
    assert (numbers(first["jobs"]), first["total"]) == ([*range(449, 424, -1)], 450)
    assert numbers(every_page(rig.bridge, limit=150)) == [*range(449, -1, -1)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"queue": "mail"}, [3, 0]),
        ({"queue": " mail* "}, [3, 1, 0]),
        ({"class": "Billing::*"}, [1]),
        ({"class": "InnerJob"}, [2]),
        ({"class": WRAPPER}, [2]),
        ({"error": "TIMED out"}, [1]),
        ({"error": "keyerror"}, [2]),
        ({"since": "1h"}, [3]),
        ({"until": "1h"}, [2, 1, 0]),
        ({"since": "2020-06-01T14:00:00+02:00", "until": "2020-06-01t12:00:00z"}, [1]),
        ({"queue": "mail", "until": "1h"}, [0]),
        ({"queue": "", "class": " "}, [3, 2, 1, 0]),
    ],
)
def test_filters_choose_by_queue_class_error_and_time(rig, query, expected):
    add_failures(
        rig.redis,
        failure(0),
        failure(
            1, "Billing::Charge", queue="mail_slow", error="Timed Out", failed_at="2020/06/01 12:00:00 UTC"
        ),
        failure({"job_class": "InnerJob"}, WRAPPER, queue="rails", exception="KeyError"),
        failure(3, failed_at=time.strftime("%Y/%m/%d %H:%M:%S UTC", time.gmtime())),
    )
    assert [int(job["id"].partition(".")[2]) for job in page(rig.bridge, **query)["jobs"]] == expected


@pytest.mark.parametrize(
    "text",
    [
        "2020/01/05 07:00:00 UTC",
        "2020/01/05 02:00:00 EST",
        "2020/01/05 10:00:00 +03",
        "2020-01-05T12:30:00+05:30",
        "Sun Jan 05 2020 08:00:00 GMT+0100 (Central European Standard Time)",
        "Sun Jan 05 07:00:00 UTC 2020",
    ],
)
def test_the_times_of_every_resque_port_are_read(text):
    assert parse_time(text) == datetime(2020, 1, 5, 7, tzinfo=UTC)


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ({"limit": 0}, "limit"),
        ({"limit": 201}, "limit"),
        ({"cursor": "x"}, "cursor"),
        ({"since": "yesterday"}, "since"),
        ({"until": "2020-01-05T07:00:00"}, "until"),
        ({"qeue": "mail"}, "did you mean `queue`"),
    ],
)
def test_a_bad_query_is_refused_by_name(rig, query, named):
    response = rig.bridge.http.get("/v1/admin/failed", params=query)
    assert response.status_code == 422
    assert named in response.json()["detail"]


def test_lists_cut_long_texts_and_the_job_itself_has_them_whole(rig):
    add_failures(rig.redis, failure("é" * 5000, error="x" * 5000, backtrace=["line"] * 100))
    (short,) = page(rig.bridge)["jobs"]
    whole = rig.bridge.http.get(f"/v1/admin/failed/{short['id']}").json()
    assert (short["truncated"], len(short["error"]), len(short["backtrace"])) == (True, 2000, 20)
    assert (whole["truncated"], len(whole["error"]), len(whole["backtrace"])) == (False, 5000, 100)
    assert numbers([whole]) == ["é" * 5000]


def test_retry_keeps_the_payloads_bytes(rig):
    payload = b'{"class":"Mail","args":[9007199254740993,1.0,[],{},null,{"b":1,"a":"\xc3\xa9"}]}'
    add_failures(rig.redis, b'{"queue":"mail","payload":%b}' % payload)
    (job,) = page(rig.bridge)["jobs"]
    assert job["payload"] == payload.decode()
    assert rig.bridge.http.post(f"/v1/admin/failed/{job['id']}/retry").status_code == 204
    assert (rig.redis.queue("mail"), rig.redis.failed()) == ([payload], [])
    assert rig.redis.client.smembers("resque:queues") == {b"mail"}


def test_entries_without_a_job_that_ruby_can_read_are_shown_and_deleted_but_never_queued(rig):
    junk = [
        b"\xff\xfe",
        b"[1]",
        b'{"queue":7,"payload":{"class":"A","args":[]},"failed_at":{},"backtrace":3,"bridge":{"id":null}}',
        b'{"queue":"mail","payload":null}',
        b'{"queue":"mail","payload":{}}',
        b'{"queue":"mail","payload":{"class":"A","args":[1e400]}}',
        b'{"queue":"mail","payload":{"class":"A","args":["\xfc"]}}',
        b'{"queue":"mail","payload":{"class":"A","args":%b}}' % (b"[" * 100_000 + b"]" * 100_000),
    ]
    add_failures(rig.redis, *junk)
    jobs = page(rig.bridge)["jobs"]
    assert [job["job_id"] for job in jobs] == [None] * len(junk)
    assert {rig.bridge.http.post(f"/v1/admin/failed/{job['id']}/retry").status_code for job in jobs} == {409}
    assert bulk(rig.bridge, "retry", all=True)["skipped"] == len(junk)
    assert rig.redis.queue("mail") == []
    assert bulk(rig.bridge, "delete", all=True)["done"] == len(junk)


def test_an_id_still_names_its_entry_after_the_list_has_shifted(rig):
    add_failures(rig.redis, *map(failure, range(600)))
    ids = {numbers([job])[0]: job["id"] for job in page(rig.bridge)["jobs"]}
    rig.redis.client.ltrim("resque:failed", 500, -1)
    assert rig.bridge.http.delete(f"/v1/admin/failed/{ids[590]}").status_code == 204
    assert rig.bridge.http.post(f"/v1/admin/failed/{ids[580]}/retry").status_code == 204
    assert rig.bridge.http.post(f"/v1/admin/failed/{ids[580]}/retry").status_code == 404
    assert queued_numbers(rig.redis) == [580]
    assert failed_numbers(rig.redis) == [n for n in range(500, 600) if n not in (580, 590)]


def test_identical_entries_count_one_each(rig):
    add_failures(rig.redis, *[failure(7)] * 4)
    rig.bridge.http.post(f"/v1/admin/failed/{page(rig.bridge)['jobs'][0]['id']}/retry")
    assert (queued_numbers(rig.redis), failed_numbers(rig.redis)) == ([7], [7] * 3)
    assert bulk(rig.bridge, "retry", all=True)["done"] == 3
    assert queued_numbers(rig.redis) == [7] * 4


def test_bulk_retry_skips_what_resque_web_retried_but_a_single_retry_does_not(rig):
    add_failures(rig.redis, failure(0), failure(1, retried_at="2020/01/05 08:00:00"), failure(2))
    last = bulk(rig.bridge, "retry", all=True)
    assert (last["done"], last["skipped"], queued_numbers(rig.redis)) == (2, 1, [0, 2])
    (job,) = page(rig.bridge)["jobs"]
    assert job["retried_at"] == "2020-01-05T08:00:00Z"
    rig.bridge.http.post(f"/v1/admin/failed/{job['id']}/retry")
    assert queued_numbers(rig.redis) == [0, 2, 1]


@pytest.mark.parametrize("action", ["retry", "delete"])
def test_a_dry_run_counts_and_changes_nothing(rig, action):
    add_failures(rig.redis, failure(0), failure(1, queue="other"))
    last = bulk(rig.bridge, action, queue="mail", dry_run=True)
    assert (last["scanned"], last["matched"], last["done"]) == (2, 1, 0)
    assert (failed_numbers(rig.redis), rig.redis.queue("mail")) == ([0, 1], [])


@pytest.mark.parametrize("body", ["", "{}", '{"queue": ""}', '{"error": " "}', '{"queu": "x", "all": true}'])
def test_bulk_delete_needs_a_real_filter_or_all(rig, body):
    add_failures(rig.redis, failure(0))
    assert rig.bridge.http.post("/v1/admin/failed/delete", content=body).status_code == 422
    assert failed_numbers(rig.redis) == [0]


def test_the_lists_of_both_backends_are_read_and_changed(rig):
    add_failures(rig.redis, failure(0), failure(1))
    add_failures(rig.redis, *(failure(n, queue="a") for n in (2, 3, 4)), own_list="a_failed")
    add_failures(rig.redis, failure(5), failure(6), own_list="mail_failed")
    jobs = every_page(rig.bridge, limit=2)
    assert numbers(jobs) == [1, 0, 4, 3, 2, 6, 5]
    assert rig.bridge.http.get("/v1/admin/status").json()["failed_jobs"] == 7
    assert rig.bridge.http.delete(f"/v1/admin/failed/{jobs[3]['id']}").status_code == 204
    assert bulk(rig.bridge, "retry", queue="mail")["done"] == 4
    assert (queued_numbers(rig.redis), failed_numbers(rig.redis, "resque:a_failed")) == ([0, 1, 5, 6], [2, 4])


def test_an_entry_stays_when_its_queue_has_the_wrong_type(rig):
    rig.redis.client.set("resque:queue:broken", "text")
    add_failures(rig.redis, failure(0), failure(1, queue="broken"), failure(2))
    last = bulk(rig.bridge, "retry", all=True)
    assert (last["matched"], last["done"], queued_numbers(rig.redis)) == (3, 2, [0, 2])
    (job,) = page(rig.bridge)["jobs"]
    assert rig.bridge.http.post(f"/v1/admin/failed/{job['id']}/retry").status_code == 409
    assert failed_numbers(rig.redis) == [1]


def test_large_entries_deep_in_a_list_are_retried_in_order(rig):
    entries = [failure(n, "AB"[n % 3 > 0], error="x" * 4200) for n in range(12_000)]
    add_failures(rig.redis, *entries)
    assert bulk(rig.bridge, "retry", **{"class": "B"})["done"] == 8000
    assert queued_numbers(rig.redis) == [n for n in range(12_000) if n % 3]
    assert failed_numbers(rig.redis) == [*range(0, 12_000, 3)]


def test_bulk_retry_is_exact_while_resque_web_removes_other_entries(rig):
    client, stop, removed = rig.redis.client, threading.Event(), []
    theirs = {n: failure(n, queue="theirs") for n in range(12_000) if n < 4000 or n % 2}
    add_failures(rig.redis, *(theirs.get(n) or failure(n) for n in range(12_000)))

    def resque_web():
        # Its two steps, on entries ahead of all that the retry moves, so its indexes hold.
        ahead, choice = [*range(4000)], random.Random(5)
        while ahead and not stop.wait(0.0002):
            index = choice.randrange(len(ahead))
            client.lset("resque:failed", index, "")
            client.lrem("resque:failed", 1, "")
            removed.append(ahead.pop(index))

    with ThreadPoolExecutor() as pool:
        editing = pool.submit(resque_web)
        until(lambda: removed)
        before = len(removed)
        try:
            last = bulk(rig.bridge, "retry", queue="mail")
        finally:
            stop.set()
        editing.result()
    assert len(removed) > before + 5
    assert sorted(queued_numbers(rig.redis)) == [*range(4000, 12_000, 2)]
    assert failed_numbers(rig.redis) == sorted(theirs.keys() - removed)
    assert last["done"] == 4000


def test_two_bulk_retries_at_once_queue_each_job_once(rig):
    add_failures(rig.redis, *map(failure, range(5000)))
    with ThreadPoolExecutor() as pool:
        lasts = list(pool.map(lambda _: bulk(rig.bridge, "retry", all=True), range(2)))
    assert sum(last["done"] for last in lasts) == 5000
    assert (sorted(queued_numbers(rig.redis)), rig.redis.failed()) == ([*range(5000)], [])


@pytest.mark.parametrize(
    ("backend", "key"), [("redis", "resque:failed"), ("multi_queue", "resque:hook_failed")]
)
def test_a_retried_job_keeps_its_id_and_starts_its_attempts_again(serve, redis, webhook, backend, key):
    route = {"target": webhook.url, "max_attempts": 2, "backoff": {"first": "10ms"}}
    bridge = serve(routes={"hook": route}, failure_backend=backend, grpc=False)
    webhook.answer = lambda delivery: 500
    receipt = bridge.http.post("/v1/jobs", json={"queue": "hook", "class": "A", "track": True}).json()
    redis.push("hook", '{"class":"FromRuby","args":[]}', b"\xff not a job")
    until(lambda: redis.client.llen(key) == 3)
    first_life = sorted((delivery.id, delivery.attempt) for delivery in webhook.deliveries)
    assert {job["job_id"] for job in page(bridge)["jobs"]} == {job_id for job_id, _ in first_life}

    assert bulk(bridge, "retry", all=True)["done"] == 3
    second_life = webhook.wait_for(12)[6:]
    assert sorted((delivery.id, delivery.attempt) for delivery in second_life) == first_life
    assert [delivery.body for delivery in second_life].count(b"\xff not a job") == 2

    until(lambda: redis.client.llen(key) == 3)
    webhook.answer = lambda delivery: 200
    (job,) = page(bridge, **{"class": "A"})["jobs"]
    bridge.http.post(f"/v1/admin/failed/{job['id']}/retry")
    until(lambda: bridge.http.get(f"/v1/jobs/{receipt['id']}").json()["state"] == "succeeded")
    assert redis.client.llen(key) == 2


def test_a_job_buried_as_expired_runs_when_retried(serve, redis, webhook):
    bridge = serve(routes={"hook": {"target": webhook.url, "expired": "bury"}}, grpc=False)
    redis.push("hook", '{"class":"A","args":[],"bridge":{"expires_at":1,"id":"old"}}')
    until(redis.failed)
    bulk(bridge, "retry", all=True)
    assert webhook.wait_for(1)[0].id == "old"


def test_a_mark_changes_when_resque_web_writes_the_same_one_over_it():
    """Or else a Retry All that follows behind a bulk retry would go unnoticed."""
    ours = FailedEntry("failed", 0, failure(1).encode()).marked_as_retried(0)
    theirs = failure(1, retried_at="1970/01/01 00:00:00 UTC").encode()
    assert digest_of(ours) != digest_of(theirs)
    # node-resque finds an entry by writing its JSON again.
    assert ours == failure(1, retried_at="1970/01/01 00:00:00 +0000").encode()
