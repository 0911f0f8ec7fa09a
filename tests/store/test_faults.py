"""The service rides out what Redis does in production."""

import asyncio
import signal
import time

import pytest

from bridge import Processor
from bridge.errors import RedisUnavailableError
from bridge.job import Answer, Result
from bridge.policy import Action, Outcome
from bridge.store.lease import Lane, Settlement
from bridge.store.link import RefusedError
from bridge.store.store import MAX_WAITING
from bridge.store.turns import Turns
from bridge.store.writer import WRONG_TYPE, Run, Writer
from tests.harness.waiting import holds_for, until
from tests.store.jobs import carries_a_job, delivered, entry, post, processed, write
from tests.store.proxy import Drop

OWN = "resque:bridge:v1:"


def logged(bridge, text):
    return any(text in line["reason"] for line in bridge.logs("Redis error"))


def test_a_redis_outage_longer_than_the_lease_repeats_no_running_job(redis, serve, webhook):
    webhook.answer = lambda delivery: webhook.closing.wait() and 200
    routes = {"q": {"target": webhook.url, "lease": "3s", "concurrency": 4}}
    bridges = [serve("worker", routes=routes), serve("worker", routes=routes)]
    until(lambda: redis.client.zcard(OWN + "consumers:q") == 2)
    redis.push("q", entry(1))
    webhook.wait_for(1)
    for bridge in bridges:
        # Each in turn is the first to be back, so once it is the one that does not hold the job.
        redis.client.save()
        redis.kill()
        holds_for(lambda: len(webhook.deliveries) == 1, 3.2)
        (other,) = set(bridges) - {bridge}
        other.process.send_signal(signal.SIGSTOP)
        redis.start()
        holds_for(lambda: len(webhook.deliveries) == 1, 0.8)
        other.process.send_signal(signal.SIGCONT)
        holds_for(lambda: len(webhook.deliveries) == 1, 1.5)


def test_jobs_that_wait_for_a_retry_count_towards_max_queue_length(redis, serve, webhook):
    webhook.answer = lambda delivery: 500
    bridge = serve(max_queue_length=2, routes={"q": {"target": webhook.url, "backoff": {"first": "1h"}}})
    assert [post(bridge, n).status_code for n in (1, 2)] == [202, 202]
    until(lambda: redis.client.zcard(OWN + "waiting:q") == 2)
    assert post(bridge, 3).status_code == 429


def test_a_raised_rate_applies_at_once(redis, serve, webhook):
    redis.push("q", *map(entry, range(5)))
    slow = serve(routes={"q": {"target": webhook.url, "rate": "1/h"}})
    webhook.wait_for(1)
    assert (slow.stop(), len(webhook.deliveries)) == (0, 1)
    serve(routes={"q": {"target": webhook.url, "rate": "100/s"}})
    webhook.wait_for(5)


def test_work_resumes_after_a_flushed_script_cache_a_restart_and_loading(redis, serve, webhook):
    bridge = serve(routes={"q": {"target": webhook.url}})
    assert carries_a_job(bridge, webhook, 1)
    redis.client.script_flush()
    assert post(bridge, 2).status_code == 202
    until(lambda: processed(redis) == 2)
    assert not bridge.logs("Redis error")

    redis.client.mset({f"filler:{n}": f"{n}" * 1000 for n in range(60)})
    redis.client.config_set("rdbcompression", "no")
    redis.client.save()
    redis.kill()
    refused = post(bridge, 3)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert bridge.http.get("/readyz").status_code == 503

    redis.options = ("--key-load-delay", "40000", "--loading-process-events-interval-bytes", "1024")
    redis.start()
    assert logged(bridge, "loading the dataset")
    assert carries_a_job(bridge, webhook, 4)
    assert delivered(webhook) == [1, 2, 4]
    assert bridge.http.get("/readyz").status_code == 200


def test_work_resumes_when_a_demoted_primary_is_promoted_again(redis, node, serve, webhook):
    other = node()
    bridge = serve(routes={"q": {"target": webhook.url}})
    assert carries_a_job(bridge, webhook, 1)
    until(lambda: processed(redis) == 1)
    redis.client.replicaof("127.0.0.1", other.port)
    assert post(bridge, 2).status_code == 503
    assert logged(bridge, "read-only replica")

    redis.client.replicaof("NO", "ONE")
    assert carries_a_job(bridge, webhook, 3)
    assert delivered(webhook) == [1, 3]


@pytest.mark.parametrize("replicas", [0, 1])
async def test_a_write_leaves_a_demoted_primary_whose_socket_stays_open(node, proxy, open_store, replicas):
    old, new = node(), node()
    new.follow(old)
    proxy.upstream = old.port
    writer = Writer(await open_store(proxy.url, replicas=replicas))
    await write(writer, 1)
    until(lambda: new.queue("q"))

    new.client.replicaof("NO", "ONE")
    old.follow(new)
    proxy.upstream = new.port
    await write(writer, 2)
    assert new.queue("q") == [entry(1), entry(2)]


def test_connections_that_hang_are_replaced(redis, proxy, serve, webhook):
    bridge = serve(redis=proxy.url, routes={"q": {"target": webhook.url}})
    assert carries_a_job(bridge, webhook, 1)
    until(lambda: processed(redis) == 1)
    proxy.hang()
    assert carries_a_job(bridge, webhook, 2)
    until(lambda: processed(redis) == 2)
    assert delivered(webhook) == [1, 2]
    assert logged(bridge, "no answer in time")


async def test_no_request_waits_five_seconds_for_a_frozen_redis(redis, open_store, exits):
    store = await open_store(redis.url)
    writer = Writer(store)
    await write(writer, 0)
    redis.process.send_signal(signal.SIGSTOP)
    exits.callback(redis.process.send_signal, signal.SIGCONT)

    async def wait(after, request):
        await asyncio.sleep(after)
        # A timer of the same loop, which a busy machine delays as much as it does the store's.
        with pytest.raises(RedisUnavailableError):
            await asyncio.wait_for(request(), 5)

    requests = (store.ping, lambda: write(writer, 1))
    await asyncio.gather(*(wait(n / 20, request) for n in range(40) for request in requests))
    await writer.drain()
    redis.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("size", "jobs", "accepted"), [(1, 1, MAX_WAITING), (1, 1000, 101), (1 << 20, 1, 65)], ids=str
)
async def test_waiting_writes_are_bounded_in_requests_jobs_and_bytes(redis, open_store, size, jobs, accepted):
    writer = Writer(await open_store(redis.url))
    # Nothing is written until this task yields.
    entries = [b"x" * size] * jobs
    futures = [writer.write([Run("q", jobs)], entries, atomic=False) for _ in range(accepted + 1)]
    with pytest.raises(RedisUnavailableError, match="too many"):
        futures.pop().result()
    await asyncio.gather(*futures)
    assert redis.client.llen("resque:queue:q") == accepted * jobs


async def test_waiting_reads_are_bounded(redis, open_store, monkeypatch):
    monkeypatch.setattr("bridge.store.store.MAX_WAITING", 50)
    store = await open_store(redis.url)
    results = await asyncio.gather(*(store.ping() for _ in range(51)), return_exceptions=True)
    assert results[:50] == [None] * 50
    assert "too many" in str(results[50])
    await store.ping()


def test_out_of_memory_refuses_new_jobs_while_routes_drain(redis, serve, webhook):
    webhook.answer = lambda delivery: 200 if delivery.attempt > 1 else 422 if b"[0]" in delivery.body else 500
    redis.client.sadd(f"{OWN}paused", "q")
    bridge = serve(routes={"q": {"target": webhook.url, "backoff": {"first": "10ms"}}})
    assert [post(bridge, n, delay=0.1 * n).status_code for n in range(10)] == [202] * 10
    redis.client.config_set("maxmemory", 1)

    refused = post(bridge, 10)
    assert refused.status_code == 503
    assert logged(bridge, "out of memory")
    redis.client.srem(f"{OWN}paused", "q")
    until(lambda: processed(redis) == 10)
    assert len(redis.failed()) == 1

    redis.client.config_set("maxmemory", 0)
    assert carries_a_job(bridge, webhook, 11)
    assert 10 not in delivered(webhook)


async def test_a_refusal_is_not_tried_again(redis, open_store):
    writer = Writer(await open_store(redis.url))
    await write(writer, 1)
    redis.client.config_set("maxmemory", 1)
    redis.client.config_resetstat()
    with pytest.raises(RefusedError):
        await write(writer, 2)
    assert redis.client.info("errorstats")["errorstat_OOM"]["count"] == 1


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("resque:queue:bad", {}),
        (f"{OWN}due:bad", {"delay": 1000}),
        (f"{OWN}delayed", {"delay": 1000}),
        (f"{OWN}schedule", {"delay": 1000}),
        ("resque:delayed_queue_schedule", {"delay": 1000, "scheduler": True}),
    ],
)
async def test_a_key_of_the_wrong_type_fails_only_the_write_that_needs_it(redis, open_store, key, options):
    redis.client.set(key, "text")
    writer = Writer(await open_store(redis.url))
    before = write(writer, 1)
    bad = writer.write([Run("bad", id="id", owner="", **options)], [entry(2)], atomic=False)
    assert await asyncio.gather(before, bad, write(writer, 3)) == [{}, {0: WRONG_TYPE}, {}]
    assert redis.queue("q") == [entry(1), entry(3)]
    redis.client.delete(key)


@pytest.mark.parametrize("key", ["resque:queue:bad", f"{OWN}held:bad", f"{OWN}leased:bad"])
def test_a_key_of_the_wrong_type_stops_one_queue_of_a_route(redis, serve, webhook, key):
    redis.push("bad", entry(0))
    redis.client.set(key, "text")
    bridge = serve(routes={"r": {"target": webhook.url, "queues": ["bad", "q"], "concurrency": 1}})
    assert carries_a_job(bridge, webhook, 1)
    assert carries_a_job(bridge, webhook, 2)
    assert logged(bridge, "queue bad wait: a key has the wrong type")
    redis.client.config_resetstat()
    holds_for(lambda: redis.client.info("commandstats").get("cmdstat_evalsha", {}).get("calls", 0) < 50, 0.5)

    redis.client.delete(key)
    redis.push("bad", entry(3))
    until(lambda: 3 in delivered(webhook))


def test_jobs_wait_for_a_failed_list_or_a_queue_of_the_wrong_type(redis, serve, webhook):
    webhook.answer = lambda delivery: 422 if b"[1]" in delivery.body else 200
    bridge = serve(routes={"q": {"target": webhook.url, "lease": 3}})
    redis.client.set("resque:failed", "text")
    assert post(bridge, 0, "plain", delay="1h").status_code == 202
    with redis.client.pipeline() as at_once:
        at_once.set("resque:queue:plain", "text").zadd(f"{OWN}schedule", {"plain": 0})
        at_once.zunionstore(f"{OWN}due:plain", {f"{OWN}due:plain": 0}).execute()
    assert carries_a_job(bridge, webhook, 1)
    assert post(bridge, 2, delay=0.1).status_code == 202
    until(lambda: processed(redis) == 1 and logged(bridge, "queue plain") and logged(bridge, "queue q"))

    redis.client.delete("resque:failed", "resque:queue:plain")
    assert [failed["payload"]["args"] for failed in until(redis.failed)] == [[1]]
    assert until(lambda: redis.queue("plain")) == [entry(0)]
    assert delivered(webhook) == [1, 2]


async def test_outcomes_that_wait_count_against_the_bytes_in_hand(redis, open_store, exits):
    redis.push("q", *[b"x" * 100_000] * 10)
    redis.client.set("resque:failed", "text")
    turns = Turns(await open_store(redis.url), Lane(["q"], 100, 60))
    for _ in range(20):
        for lease in (await turns.turn(1, [], free_bytes=250_000)).leases:
            turns.outbox.append(Settlement(lease, Outcome(Action.BURY, "buried"), Answer(Result.ABORT)))
    turns.close()
    assert len(turns.blocked) <= 4


def test_a_dropped_reply_to_an_enqueue_or_a_claim_leaves_one_job(redis, proxy, serve, webhook):
    bridge = serve(redis=proxy.url, routes={"q": {"target": webhook.url, "lease": 2, "retry": False}})
    proxy.drops = drop = Drop("enqueue")
    assert post(bridge, 1, "plain").status_code == 202
    assert drop.done.is_set()
    assert redis.queue("plain") == [entry(1)]

    proxy.drops = drop = Drop("claim")
    receipt = post(bridge, 2).json()
    until(lambda: processed(redis) == 1)
    assert drop.done.is_set()
    assert [delivery.id for delivery in webhook.deliveries] == [receipt["id"]]


@pytest.mark.parametrize(("status", "buried"), [(200, 0), (422, 1)])
def test_a_dropped_reply_to_an_outcome_leaves_one_outcome(redis, proxy, serve, webhook, status, buried):
    webhook.answer = lambda delivery: status
    bridge = serve(redis=proxy.url, routes={"q": {"target": webhook.url}})
    proxy.drops = drop = Drop("outcome")
    post(bridge, 1)
    assert drop.done.wait(20)
    assert bridge.stop() == 0
    assert (delivered(webhook), processed(redis), len(redis.failed())) == ([1], 1, buried)
    assert len(bridge.logs("job buried")) == buried
    assert "outcome dropped" not in bridge.log_text


async def test_a_caller_who_gives_up_does_not_affect_others_in_the_same_write(redis, open_store):
    writer = Writer(await open_store(redis.url))
    futures = [write(writer, n) for n in range(3)]
    await asyncio.sleep(0)
    futures.pop(1).cancel()
    assert await asyncio.gather(*futures) == [{}, {}]


def test_nothing_is_acknowledged_sent_or_buried_while_the_replicas_are_away(node, serve, webhook):
    primary, replica = node(), node()
    replica.follow(primary)
    lease = 1
    bridge = serve(redis=primary.url, replicas=1, routes={"q": {"target": webhook.url, "lease": lease}})
    assert post(bridge, 0, "plain").status_code == 202
    assert replica.queue("plain") == [entry(0)]

    replica.kill()
    began = time.monotonic()
    primary.push("q", entry(1), entry(2))
    # A repeat is not acknowledged either: the first write may still be undone.
    assert [post(bridge, 3, idempotency_key="3").status_code for _ in range(2)] == [503, 503]
    assert logged(bridge, "0 of 1 Redis replicas")
    holds_for(lambda: not webhook.deliveries, began + 10 * lease - time.monotonic())

    replica.start()
    replica.follow(primary)
    assert carries_a_job(bridge, webhook, 3)
    until(lambda: processed(primary) == 3)
    assert sorted(delivered(webhook)) == [1, 2, 3]
    assert not primary.failed()


async def test_a_claim_that_is_not_confirmed_in_time_is_handed_back(redis, open_store):
    # With no script cached there are two WAITs, and the time runs out during the second.
    redis.push("q", entry(1))
    turns = Turns(await open_store(redis.url, replicas=1, max_job_bytes=100), Lane(["q"], 1, 60))
    with pytest.raises(RedisUnavailableError):
        await turns.turn(1, [], 1000)
    with pytest.raises(RedisUnavailableError):
        await turns.turn(0, [], 1000)
    turns.close()
    (waiting,) = redis.client.zrange(OWN + "waiting:q", 0, -1)
    assert waiting.split()[1:3] == [b"0", b"0"], "no attempt and no lapse"


async def test_a_processor_that_gives_up_on_an_unconfirmed_claim_hands_the_job_back(redis):
    redis.push("q", entry(1))
    async with Processor(redis.url, replicas=1) as processor:
        with pytest.raises(RedisUnavailableError):
            await processor.process_next_job("q", lambda job: None, timeout=0)
    assert (redis.client.zcard(OWN + "leased:q"), redis.client.zcard(OWN + "waiting:q")) == (0, 1)
