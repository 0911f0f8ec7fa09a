import json

from bridge.tally import MAX_OTHER_QUEUES
from tests.admin.rig import bearer, token
from tests.admin.scrape import Scrape
from tests.harness.waiting import until
from tests.harness.workers import Reply


def submit(bridge, queue, job_class="A", **more):
    return bridge.http.post("/v1/jobs", json={"queue": queue, "class": job_class, **more})


def test_the_gateway_counts_accepted_and_refused_jobs(serve):
    bridge = serve("gateway", classes={"A": {"queue": "named"}}, max_queue_length=3, grpc=False)
    before = Scrape(bridge)
    assert (before("jobs_accepted_total", queue="named"), before("jobs_refused_total", status="429")) == (
        0,
        0,
    )
    for _ in range(2):
        submit(bridge, "mail", idempotency_key="once")
    submit(bridge, "mail", "Other", idempotency_key="once")
    jobs = [{"queue": "mail", "class": "A"}] * 2 + [{"queue": "bad name", "class": "A"}]
    bridge.http.post("/v1/jobs/batch", json={"jobs": jobs, "partial": True})
    submit(bridge, "mail")
    submit(bridge, "later", delay="1h")
    bridge.http.post("/v1/jobs", content="not JSON")

    scrape = Scrape(bridge)
    assert scrape("jobs_accepted_total", queue="mail") == scrape("queue_length", queue="mail", route="") == 3
    refused = {s.labels["status"]: s.value for s in scrape.matching("jobs_refused_total") if s.value}
    assert refused == {"400": 1, "409": 1, "422": 1, "429": 1}
    assert scrape("held_jobs", queue="later", state="delayed") == 1


def test_a_route_counts_outcomes_attempt_times_and_held_jobs(serve, redis, webhook):
    bridge = serve(routes={"hook": {"target": webhook.url, "backoff": {"first": "1h"}}}, grpc=False)
    answers = {"Good": 200, "Flaky": 500, "Bad": 422, "Late": Reply(headers={"bridge-result": "expired"})}
    webhook.answer = lambda d: answers.get(json.loads(d.body)["class"]) or (webhook.closing.wait() and 200)
    bridge.http.post("/v1/admin/routes/hook/pause")
    assert Scrape(bridge)("route_paused", route="hook") == 1
    bridge.http.delete(f"/v1/jobs/{submit(bridge, 'hook', track=True).json()['id']}")
    for job_class in ("Hangs", "Good", *answers):
        submit(bridge, "hook", job_class)
    bridge.http.post("/v1/admin/routes/hook/resume")

    def outcomes():
        return {s.labels["outcome"]: s.value for s in Scrape(bridge).matching("outcomes_total", route="hook")}

    until(lambda: sum(outcomes().values()) == 6)
    assert outcomes() == {
        "succeeded": 2,
        "retrying": 1,
        "buried": 1,
        "expired": 1,
        "cancelled": 1,
        "handed_back": 0,
    }
    scrape = Scrape(bridge)
    assert scrape("attempt_seconds_count") == scrape("attempt_seconds_bucket", le="120.0") == 5
    assert scrape("attempt_seconds_sum") > 0
    assert [scrape("held_jobs", route="hook", state=state) for state in ("running", "retrying")] == [1, 1]
    assert [scrape(name) for name in ("failed_jobs", "route_processes", "redis_up")] == [1, 1, 1]
    assert [scrape(name) for name in ("route_paused", "breaker_open", "redis_errors_total")] == [0, 0, 0]
    assert any(sample.name == "process_resident_memory_bytes" for sample in scrape.samples)


def test_a_crash_an_outage_and_a_lost_redis_all_show(serve, redis, webhook):
    routes = {"hook": {"target": webhook.url, "lease": "1s", "backoff": {"first": "1h"}}}
    webhook.answer = lambda delivery: webhook.closing.wait() and 200
    doomed = serve("worker", routes=routes)
    redis.push("hook", "first")
    webhook.wait_for(1)
    doomed.kill()
    webhook.answer = lambda delivery: 200
    bridge = serve("worker", routes=routes)
    until(lambda: Scrape(bridge)("lease_lapses_total", route="hook") == 1)

    webhook.answer = lambda delivery: 503
    redis.push("hook", *range(50))
    until(lambda: Scrape(bridge)("breaker_open", route="hook"))
    until(lambda: Scrape(bridge)("outcomes_total", outcome="handed_back"))

    redis.kill()
    scrape = Scrape(bridge)
    assert (scrape("redis_up"), scrape.matching("queue_length")) == (0, [])
    assert scrape("redis_errors_total") > 0


def test_callers_cannot_create_unbounded_label_values(serve, redis):
    bridge = serve("gateway", classes={"A": {"queue": "named"}}, grpc=False)
    redis.client.sadd("resque:queues", *(f"a{n}" for n in range(200)))
    redis.push('z"busy\n\\', "1", "2")
    sizes = []
    for start in (0, 500):
        Scrape(bridge)
        jobs = [{"queue": f"q{n}", "class": f"C{n}"} for n in range(start, start + 500)]
        bridge.http.post("/v1/jobs/batch", json={"jobs": jobs})
        bridge.http.get(f"/nowhere/{start}")
        sizes.append(len(Scrape(bridge).samples))
    submit(bridge, "named")

    scrape = Scrape(bridge)
    assert sizes[0] == sizes[1]
    assert len({s.labels["queue"] for s in scrape.samples if "queue" in s.labels}) == MAX_OTHER_QUEUES + 2
    assert scrape("jobs_accepted_total", queue="(other)") == scrape("queue_length", queue="(other)") == 1000
    assert (scrape("queue_length", queue="named"), scrape("queue_length", queue='z"busy\n\\')) == (1, 2)


def test_a_worker_needs_any_token_that_it_can_read_and_has_no_admin_api(serve):
    bridge = serve("worker", tokens={"app": token("app-secret"), "ops": token({"env": "UNSET_"}, admin=True)})
    assert bridge.http.get("/metrics").status_code == 401
    assert Scrape(bridge, headers=bearer("app-secret"))("redis_up") == 1
    assert bridge.http.get("/v1/admin/status", headers=bearer("app-secret")).status_code == 404
