"""Looking jobs up and cancelling them, over HTTP and gRPC alike."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.callers import job, refusal
from tests.gateway.sites import TOKENS, running_site, token
from tests.harness.waiting import until
from tests.harness.workers import Reply, WebhookWorker


@pytest.fixture(scope="module")
def worker():
    worker = WebhookWorker()
    yield worker
    worker.close()


@pytest.fixture(scope="module")
def working_site(tmp_path_factory, worker):
    routes = {
        "routed": {"target": worker.url, "concurrency": 1, "backoff": {"first": "1h"}},
        "quick": {"target": worker.url, "backoff": {"first": "10ms"}},
    }
    with running_site(tmp_path_factory.mktemp("look-up"), "all", tokens=TOKENS, routes=routes) as site:
        yield site


@pytest.fixture
def site(working_site, worker):
    worker.answer = lambda delivery: 200
    worker.deliveries.clear()
    return working_site


@pytest.fixture
def go_on(site, worker):
    """Deliveries stay running until this is set."""
    event = threading.Event()
    worker.answer = lambda delivery: event.wait(60) and Reply(body=b'{"width": 1.0}')
    yield event
    event.set()


def tracked(caller, **fields):
    return caller.enqueue(job(queue="routed", track=True) | fields)["id"]


def reaches(caller, job_id, state):
    until(lambda: caller.look_up(job_id)["state"] == state)
    return caller.look_up(job_id)


def test_a_job_is_queued_then_running_then_succeeded(site, caller, go_on):
    first, second = tracked(caller), tracked(caller)
    assert reaches(caller, first, "running")["attempts"] == 1
    status = {
        "id": second,
        "queue": "routed",
        "state": "queued",
        "attempts": 0,
        "error": None,
        "output": None,
    }
    assert caller.look_up(second) == caller.look_up(second.upper()) == status
    go_on.set()
    assert caller.look_up(second, 20) == status | {
        "state": "succeeded",
        "attempts": 1,
        "output": {"width": 1.0},
    }
    assert 86_000 < site.redis.client.ttl(f"resque:bridge:v1:job:{second}") <= 86_400


def test_a_delayed_job_is_scheduled_until_its_time(caller):
    later, soon = tracked(caller, delay=3600), tracked(caller, delay=0.1)
    assert caller.look_up(soon, 20)["state"] == "succeeded"
    assert caller.look_up(later)["state"] == "scheduled"


def test_a_buried_job_shows_its_attempts_and_last_error(caller, worker):
    worker.answer = lambda delivery: Reply(500, b'{"error": "disk %d is full"}' % delivery.attempt)
    status = caller.look_up(tracked(caller, queue="quick", max_attempts=3), 20)
    assert (status["state"], status["attempts"]) == ("buried", 3)
    assert "disk 3 is full" in status["error"]


def test_an_expired_job_was_never_sent(caller, worker):
    status = caller.look_up(tracked(caller, expires_at="2020-01-01T00:00:00Z"), 20)
    assert (status["state"], status["attempts"]) == ("expired", 0)
    assert not worker.deliveries


@pytest.mark.parametrize(("body", "output"), [(b"done", "done"), (b"\xff", "\ufffd"), (b"", None)])
def test_a_reply_that_is_not_json_is_shown_as_text(caller, worker, body, output):
    worker.answer = lambda delivery: Reply(body=body)
    assert caller.look_up(tracked(caller), 20)["output"] == output


def test_an_untracked_or_unknown_job_is_not_found(caller):
    for job_id in (caller.enqueue(job(delay=3600))["id"], "0" * 36, "not an id"):
        assert refusal(caller.look_up, job_id, 20).status == 404


def test_waiting_ends_with_the_job_or_with_the_time(site, caller, go_on):
    job_id = tracked(caller)
    reaches(caller, job_id, "running")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(caller.look_up, job_id, 50)
        start = time.monotonic()
        assert caller.look_up(job_id, 0.3)["state"] == "running"
        assert time.monotonic() - start > 0.29
        assert not waiting.done()
        go_on.set()
        assert waiting.result(20)["state"] == "succeeded"


@pytest.mark.parametrize("wait", [61, -1])
def test_a_wait_out_of_range_is_refused(caller, wait):
    refused = refusal(caller.look_up, "1", wait)
    assert refused.status == 422
    assert "`wait`" in refused.detail


def test_a_token_sees_only_its_own_jobs_unless_it_is_admin(site, caller, connect):
    other, admin = connect(site.bridge, "other"), connect(site.bridge, "admin")
    watched, untracked = tracked(caller, delay=3600), caller.enqueue(job(delay=3600))["id"]
    ended = caller.look_up(tracked(caller), 20)["id"]
    for job_id in (watched, untracked, ended):
        assert refusal(other.look_up, job_id).status == refusal(other.cancel, job_id).status == 404
    assert admin.look_up(watched)["state"] == "scheduled"
    assert admin.cancel(watched)["state"] == admin.cancel(untracked)["state"] == "cancelled"


class TestCancelling:
    def test_a_delayed_job_leaves_redis_even_if_untracked(self, site, caller):
        job_id = caller.enqueue(job(queue="some-day", delay=3600))["id"]
        assert site.redis.client.hexists("resque:bridge:v1:delayed", job_id)
        assert caller.cancel(job_id)["state"] == "cancelled"
        assert not site.redis.client.hexists("resque:bridge:v1:delayed", job_id)
        assert not site.redis.client.keys("*some-day*")

    def test_it_can_be_repeated_and_wakes_a_waiting_look_up(self, site, caller):
        job_id = tracked(caller, delay=3600)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(caller.look_up, job_id, 50)
            until(lambda: site.redis.client.hexists(f"resque:bridge:v1:job:{job_id}", "watched"))
            assert caller.cancel(job_id) == caller.cancel(job_id) == waiting.result(20)
        assert waiting.result()["state"] == "cancelled"

    def test_a_queued_job_is_never_sent_and_a_running_one_goes_on(self, caller, worker, go_on):
        running, queued, last = tracked(caller), tracked(caller), tracked(caller)
        reaches(caller, running, "running")
        refused = refusal(caller.cancel, running)
        assert (refused.status, "running" in refused.detail) == (409, True)
        assert caller.cancel(queued)["state"] == "cancelled"
        go_on.set()
        states = [caller.look_up(job_id, 20)["state"] for job_id in (last, queued, running)]
        assert states == ["succeeded", "cancelled", "succeeded"]
        assert [delivery.id for delivery in worker.deliveries] == [running, last]
        assert refusal(caller.cancel, last).status == 409

    def test_a_retrying_job_is_not_tried_again(self, site, caller, worker):
        worker.answer = lambda delivery: 500
        job_id = tracked(caller)
        assert "500" in reaches(caller, job_id, "retrying")["error"]
        status = caller.cancel(job_id)
        assert (status["state"], status["attempts"]) == ("cancelled", 1)
        admin = {"authorization": f"Bearer {token('admin')}"}
        assert (
            site.bridge.http.post("/v1/admin/routes/routed/retry-now", headers=admin).json()["retried"] == 0
        )

    def test_an_untracked_job_on_its_queue_cannot_be(self, caller):
        assert refusal(caller.cancel, caller.enqueue(job())["id"]).status == 404


def test_output_is_the_last_attempt_s_even_if_that_had_none(caller, worker):
    worker.answer = lambda delivery: Reply(500, b'{"error": "boom"}') if delivery.attempt == 1 else 204
    job_id = tracked(caller, queue="quick")
    status = caller.look_up(job_id, wait=20)
    assert (status["state"], status["attempts"], status["output"]) == ("succeeded", 2, None)
