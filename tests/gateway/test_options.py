"""Delays, expiry, idempotency keys and traces, over HTTP and gRPC alike."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from tests.gateway.callers import job, refusal
from tests.harness.waiting import until

TEN_YEARS = 3653 * 86_400
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def in_seconds(seconds):
    return (datetime.now(timezone(timedelta(hours=5, minutes=30))) + timedelta(seconds=seconds)).isoformat()


def marks(site):
    return json.loads(until(lambda: site.redis.client.lpop("resque:queue:routed")))["bridge"]


@pytest.mark.parametrize("field", ["delay", "run_at"])
def test_a_delayed_job_reaches_its_queue_and_not_early(site, caller, field):
    start = time.time()
    caller.enqueue(job(args=[1.0], **{field: 0.3 if field == "delay" else in_seconds(0.3)}))
    assert until(lambda: site.redis.queue("plain")) == [b'{"class":"Job","args":[1.0]}']
    assert time.time() - start > 0.295
    assert site.written() == {b"resque:queues", b"resque:queue:plain"}


def test_a_sooner_job_does_not_wait_behind_a_later_one(site, caller):
    caller.enqueue(job(args=["later"], delay=3600))
    caller.enqueue(job(args=["sooner"], delay=0.05))
    assert json.loads(*until(lambda: site.redis.queue("plain")))["args"] == ["sooner"]


def test_identical_jobs_delayed_to_one_moment_all_arrive(site, caller):
    caller.batch([job(run_at=in_seconds(0.3))] * 4)
    assert until(lambda: site.redis.queue("plain")) == [b'{"class":"Job","args":[]}'] * 4


@pytest.mark.parametrize("fields", [{"delay": 0}, {"delay": -5}, {"run_at": "1970-01-01T00:00:00Z"}], ids=str)
def test_the_past_means_now(site, caller, fields):
    caller.enqueue(job(**fields))
    assert len(site.redis.queue("plain")) == 1


def test_ttl_counts_from_when_the_job_is_due(site, caller):
    before = time.time()
    caller.enqueue(job(queue="routed", delay=0.3, ttl=100))
    after = time.time()
    assert before + 100.2 < marks(site)["expires_at"] < after + 100.4


def test_expiry_and_the_attempts_limit_go_with_the_entry(site, caller):
    receipt = caller.enqueue(job(queue="routed", expires_at="2040-01-01T01:00:00.5+01:00", max_attempts=3))
    assert marks(site) == {"id": receipt["id"], "expires_at": 2208988800.5, "max_attempts": 3}


SOME_DAY = in_seconds(86_400)
REFUSALS = [
    ({"delay": 1, "run_at": SOME_DAY}, "run_at", "not both"),
    ({"delay": TEN_YEARS + 1}, "delay", "10 years"),
    ({"run_at": in_seconds(TEN_YEARS + 86_400)}, "run_at", "10 years"),
    ({"ttl": 5}, "ttl", "routed queues only"),
    ({"expires_at": SOME_DAY}, "expires_at", "routed queues only"),
    ({"max_attempts": 2}, "max_attempts", "routed queues only"),
    ({"track": True}, "track", "routed queues only"),
    ({"queue": "routed", "ttl": 1, "expires_at": SOME_DAY}, "expires_at", "not both"),
    ({"queue": "routed", "ttl": 0}, "ttl", "above zero"),
    ({"queue": "routed", "ttl": -1}, "ttl", "from zero"),
    ({"queue": "routed", "max_attempts": 0}, "max_attempts", "1 or more"),
    ({"idempotency_key": "k" * 256}, "idempotency_key", "255"),
    ({"idempotency_window": 60}, "idempotency_window", "needs an `idempotency_key`"),
]


@pytest.mark.parametrize(("fields", "name", "cause"), REFUSALS, ids=[f"{r[1]} {r[2]}" for r in REFUSALS])
def test_a_bad_option_is_refused_and_named(site, caller, fields, name, cause):
    refused = refusal(caller.enqueue, job(**fields))
    assert (refused.status, refused.pointers) == (422, [f"/{name}"])
    assert cause in refused.detail
    assert not site.written()


def test_a_trace_goes_with_a_routed_job_and_a_malformed_one_is_dropped(site, caller):
    own = TRACE.replace("b7", "c8")
    for fields, header, kept in [({}, TRACE, TRACE), ({"traceparent": own}, TRACE, own), ({}, "junk", None)]:
        caller.enqueue(job(queue="routed", **fields), {"traceparent": header})
        assert marks(site).get("traceparent") == kept
    caller.enqueue(job(), {"traceparent": TRACE})
    assert site.redis.queue("plain") == [b'{"class":"Job","args":[]}']


class TestIdempotency:
    def test_a_repeat_gets_the_first_receipt_however_it_is_spelled(self, site, caller):
        first = caller.enqueue(job(args=b'[1,"/"]', idempotency_key="k"))
        again = first | {"duplicate": True}
        assert caller.enqueue(job(args=rb'[ 1, "\/" ]', idempotency_key="k")) == again
        for header in ("k", '"k"'):
            assert caller.enqueue(job(args=[1, "/"]), {"idempotency-key": header}) == again
        assert len(site.redis.queue("plain")) == 1

    def test_it_holds_across_protocols(self, http, rpc):
        fields = job(queue="routed", run_at=SOME_DAY, ttl=1.5, max_attempts=2, idempotency_key="ключ")
        assert http.enqueue(fields) | {"duplicate": True} == rpc.enqueue(fields)

    @pytest.mark.parametrize(
        "change",
        [{"args": [2]}, {"queue": "plain"}, {"class": "B"}, {"delay": 9}, {"ttl": 9}, {"track": True}],
        ids=str,
    )
    def test_the_same_key_with_another_request_is_a_conflict(self, site, caller, change):
        fields = job(queue="routed", idempotency_key="k")
        caller.enqueue(fields)
        before = site.written()
        refused = refusal(caller.enqueue, fields | change)
        assert (refused.status, refused.pointers) == (409, ["/idempotency_key"])
        assert (site.written(), len(site.redis.queue("routed"))) == (before, 1)

    def test_each_token_has_its_own_keys(self, site, caller, connect):
        caller.enqueue(job(idempotency_key="k"))
        assert not connect(site.bridge, "other").enqueue(job(idempotency_key="k"))["duplicate"]
        assert len(site.redis.queue("plain")) == 2

    def test_a_key_is_free_again_after_its_window(self, site, caller):
        start = time.time()
        fields = job(idempotency_key="k", idempotency_window=0.3)
        caller.enqueue(fields)
        until(lambda: not caller.enqueue(fields)["duplicate"])
        assert time.time() - start > 0.295
        assert len(site.redis.queue("plain")) == 2

    @pytest.mark.parametrize("window", [None, 7 * 86_400])
    def test_the_configured_window_is_the_longest(self, site, caller, window):
        caller.enqueue(job(idempotency_key="k", idempotency_window=window))
        assert 86_000 < site.redis.client.ttl(*site.redis.client.keys("*:once:*")) <= 86_400

    def test_repeats_sent_at_once_make_one_job(self, site, caller):
        with ThreadPoolExecutor(16) as pool:
            receipts = list(pool.map(caller.enqueue, [job(idempotency_key="k")] * 32))
        assert len({receipt["id"] for receipt in receipts}) == 1
        assert sum(not receipt["duplicate"] for receipt in receipts) == len(site.redis.queue("plain")) == 1

    def test_a_batch_may_repeat_a_key_within_itself(self, site, caller):
        first, second = caller.batch([job(idempotency_key="k")] * 2)
        assert second == first | {"duplicate": True}
        assert len(site.redis.queue("plain")) == 1

    def test_a_refused_batch_uses_up_no_key(self, site, caller):
        jobs = [job(idempotency_key="a"), job(idempotency_key="b"), job(idempotency_key="b", args=[1])]
        refused = refusal(caller.batch, jobs)
        assert (refused.status, refused.pointers) == (409, ["/jobs/2/idempotency_key"])
        assert not site.written()
        assert caller.batch(jobs, partial=True)[2].status == 409
        assert len(site.redis.queue("plain")) == 2

    def test_a_header_that_would_be_ignored_is_refused(self, site, caller):
        header = {"idempotency-key": "k"}
        assert refusal(caller.batch, [job()], headers=header).status == 422
        assert refusal(caller.enqueue, job(idempotency_key="another"), header).status == 422
        assert not site.written()
