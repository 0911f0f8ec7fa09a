"""Processes that die, freeze or share a route."""

import signal
import threading
import time

from tests.harness.waiting import until
from tests.worker.stage import ABORT, FAILED, KINDS, SUCCESS, Crowd, Say, entry


def test_a_job_whose_process_is_killed_is_sent_again_whatever_the_policy(stage):
    routes = [stage.add(kind, kind, lease="1s", retry=False, max_attempts=1) for kind in KINDS]
    doomed = stage.start_both()
    for route in routes:
        route.answer = lambda d, route=route: route.hang() if d.attempt == 1 else SUCCESS
        route.push(entry())
        route.wait_for(1)
    for process in doomed:
        process.kill()
    stage.start_both()

    for route in routes:
        route.drain()
        first, second = route.deliveries
        assert (second.id, second.attempt, route.content(second)) == (first.id, 2, entry())
        assert not route.failed()


def test_a_process_frozen_past_its_lease_can_no_longer_change_the_job(stage):
    late_answers = {"success": SUCCESS, "failed": FAILED, "abort": ABORT}
    routes = [stage.add(kind, kind, lease="2s") for kind in KINDS]
    thawed, finish = threading.Event(), threading.Event()
    stage.callback(thawed.set)
    stage.callback(finish.set)
    frozen = stage.start_both()
    for route in routes:

        def answer(delivery, route=route):
            (thawed if delivery.attempt == 1 else finish).wait()
            return late_answers[route.args(delivery)[0]] if delivery.attempt == 1 else SUCCESS

        route.answer = answer
        route.push(*map(entry, late_answers))
        route.wait_for(3)
    for process in frozen:
        process.process.send_signal(signal.SIGSTOP)
    stage.start_both()
    for route in routes:
        route.wait_for(6)
    for process in frozen:
        process.process.send_signal(signal.SIGCONT)
    thawed.set()

    def dropped():
        lines = [line for process in frozen for line in process.logs()]
        return sum(line.get("jobs", 1) for line in lines if line["message"].startswith("outcome dropped"))

    until(lambda: dropped() == 9)
    assert stage.redis.client.get("resque:stat:processed") is None
    finish.set()
    for route in routes:
        route.drain()
        assert sorted(d.attempt for d in route.deliveries) == [1, 1, 1, 2, 2, 2]
    assert stage.redis.client.mget("resque:stat:processed", "resque:stat:failed") == [b"9", None]


def test_the_fifth_lapse_buries_a_job_even_with_bury_false(stage):
    routes = [stage.add(kind, kind, lease="1s", bury=False) for kind in KINDS]
    for route in routes:
        route.answer = lambda d, route=route: route.hang()
        route.push(entry())
    for attempt in range(1, 6):
        doomed = stage.start_both()
        for route in routes:
            route.wait_for(attempt)
        for process in doomed:
            process.kill()
    stage.start_both()

    for route in routes:
        route.drain()
        assert [d.attempt for d in route.deliveries] == [1, 2, 3, 4, 5]
        assert [failure["exception"] for failure in route.failed()] == ["Bridge::LeaseLost"]


def test_concurrency_and_rate_hold_across_processes(stage):
    narrow = [stage.add("webhook", "uneven", concurrency=4), stage.add("grpc", "even", concurrency=6)]
    paced = stage.add("webhook", "paced", rate="20/s", concurrency=50)
    for _ in range(3):
        stage.start()
    for route in narrow:
        route.answer = Crowd(
            lambda route=route: (route.wait_for(route.options["concurrency"]), time.sleep(0.05))
        )
        route.push(*map(entry, range(80)))
    began = time.monotonic()
    paced.push(*map(entry, range(70)))

    for route in narrow:
        route.drain()
        assert (route.answer.peak, len(route.deliveries)) == (route.options["concurrency"], 80)
    assert len(stage.redis.client.keys("resque:stat:processed:*:even")) == 3, "every process had a share"
    paced.drain()
    # A burst of one second's worth, then one every 50 ms.
    for sent, moment in enumerate(sorted(d.at for d in paced.deliveries), 1):
        assert sent <= 20 + 20 * (moment - began) + 1


def test_a_whole_life_cycle_stays_inside_the_namespace(stage):
    stage.namespace = "app:jobs"
    options = {"finished": {"queue": "done"}, "expired": "bury", "max_attempts": 2}
    routes = [stage.add(kind, kind, **options) for kind in KINDS]
    routes[0].options["rate"] = "100/s"
    bridge, _ = stage.start_both()
    client = stage.redis.client
    client.config_set("notify-keyspace-events", "EA")
    with client.pubsub(ignore_subscribe_messages=True) as events:
        events.psubscribe("__keyevent@0__:*")
        for route in routes:
            route.answer = lambda d, route=route: Say(route.args(d)[0])
            route.push(*map(entry, ("success", "failed", "abort", "expired")))
        job = {"class": "Job", "queue": "webhook", "args": ["success"], "delay": "50ms", "track": True}
        bridge.http.post("/v1/jobs", json=job | {"idempotency_key": "k"}).raise_for_status()
        until(lambda: client.get("app:jobs:stat:processed") == b"13")
        assert bridge.stop() == 0
        client.set("the end", 1)
        written = set()
        while b"the end" not in written:
            written.add((events.get_message(timeout=1) or {"data": b"app:jobs:"})["data"])

    assert client.get("app:jobs:stat:failed") == b"9"
    assert len(stage.redis.queue("done", "app:jobs")) == 4
    assert len(written) > 20
    assert [key for key in written if not key.startswith(b"app:jobs:")] == [b"the end"]
