"""Against Ruby's Resque and resque-scheduler."""

import time
from datetime import UTC, datetime

import pytest

from tests.harness.service import run_command
from tests.harness.waiting import holds_for, until
from tests.resque.ruby import ruby_lacks

ARGS = [2**70, 1.0, "naïve ☃ a/b\n", None, [], {"b": {}, "a": True}]
JOB = {"queue": "archive", "class": "Archive", "args": ARGS}


@pytest.fixture
def scheduler(resque):
    if missing := ruby_lacks("resque-scheduler"):
        pytest.skip(missing)
    resque('require "resque-scheduler"; Resque::Scheduler.quiet = true')


def test_a_worker_on_every_queue_runs_our_jobs_even_the_deepest(resque, serve):
    deepest = []
    for _ in range(63):
        deepest = [deepest]
    bridge = serve()
    bridge.http.post("/v1/jobs/batch", json={"jobs": [JOB, JOB | {"args": deepest}]}).raise_for_status()

    assert repr(resque('work("*")')) == repr([ARGS, deepest])


def test_our_entry_has_the_bytes_of_resque_s_own_so_dequeue_finds_it(resque, serve, redis):
    serve().http.post("/v1/jobs", json=JOB).raise_for_status()
    resque("Resque.enqueue(Archive, *input)", ARGS)
    ours, theirs = redis.queue("archive")

    assert ours == theirs
    assert resque("Resque.dequeue(Archive, *input)", ARGS) == 2


def test_a_route_delivers_what_ruby_enqueued(resque, serve, redis, webhook):
    resque("Resque.enqueue(Archive, *input)", ARGS)
    (entry,) = redis.queue("archive")
    serve(routes={"archive": {"target": webhook.url}})

    assert webhook.wait_for(1)[0].body == entry
    until(lambda: resque("Resque.info[:processed]") == 1)


def test_one_key_pauses_ruby_s_workers_and_routes(resque, serve, redis, webhook):
    resque('Resque.redis.set("pause-all-workers", true)')
    serve(routes={"archive": {"target": webhook.url}})
    resque("Resque.enqueue(Archive)")

    assert resque('Resque::Worker.new("other").paused?')
    holds_for(lambda: not webhook.deliveries, 1.5)
    resque('Resque.redis.del("pause-all-workers")')
    webhook.wait_for(1)


def test_the_exclusion_that_check_advises_keeps_a_worker_off_the_routed_queue(resque, serve, redis, webhook):
    bridge = serve(role="gateway", routes={"routed": {"target": webhook.url}})
    worker = resque('Resque::Worker.new("*").tap(&:register_worker).id')
    (line,) = [line for line in run_command("check", cwd=bridge.folder).stdout.splitlines() if worker in line]
    advised = line.split("QUEUE='")[1].split("'")[0].split(",")
    for queue in ("routed", "archive"):
        bridge.http.post("/v1/jobs", json=JOB | {"queue": queue, "args": [queue]}).raise_for_status()

    assert resque("work(*input)", advised) == [["archive"]]
    assert len(redis.queue("routed")) == 1


@pytest.mark.usefixtures("scheduler")
def test_remove_delayed_finds_our_job_and_leaves_no_key(resque, serve, redis):
    bridge = serve(delayed="resque-scheduler")
    bridge.http.post("/v1/jobs", json=JOB | {"run_at": f"{datetime.now(UTC).year + 2}-01-01T00:00:00Z"})
    due = datetime(datetime.now(UTC).year + 2, 1, 1, tzinfo=UTC).timestamp()

    assert resque("Resque.scheduled_at(Archive, *input)", ARGS) == [due]
    assert resque("Resque.remove_delayed(Archive, *input)", ARGS) == 1
    # The gem leaves the empty second in its schedule, for its own loop to clear.
    resque("Resque.next_item_for_timestamp(Resque.next_delayed_timestamp(input))", due)
    assert [key for key in redis.client.scan_iter() if b":bridge:" not in key] == []


@pytest.mark.usefixtures("scheduler")
def test_the_scheduler_alone_promotes_jobs_of_plain_queues(resque, serve, redis, webhook):
    bridge = serve(delayed="resque-scheduler", routes={"routed": {"target": webhook.url}})
    sent = time.time()
    jobs = [JOB | {"delay": 0.5}, JOB | {"delay": 0.5}, JOB | {"queue": "routed", "delay": 2}]
    bridge.http.post("/v1/jobs/batch", json={"jobs": jobs}).raise_for_status()

    webhook.wait_for(1)
    assert redis.queue("archive") == []
    assert resque("Resque.delayed_queue_peek(0, 9)")[0] >= sent + 0.5
    resque("Resque::Scheduler.enqueue_delayed_items_for_timestamp(Resque.next_delayed_timestamp)")
    assert resque('work("archive")') == [ARGS, ARGS]
    assert resque("Resque.count_all_scheduled_jobs") == 0
