import json

import pytest

from tests.admin.rig import add_failures, bearer, failure, queued_numbers, running, token
from tests.harness.ports import free_port
from tests.harness.waiting import holds_for, until
from tests.harness.workers import Reply

CALLS = [
    ("GET", "/status"),
    ("POST", "/routes/hook/pause"),
    ("POST", "/routes/hook/resume"),
    ("POST", "/routes/hook/retry-now"),
    ("POST", "/queues/mail/release"),
    ("GET", "/failed"),
    ("POST", "/failed/retry"),
    ("POST", "/failed/delete"),
    ("GET", "/failed/0123456789abcdef.0"),
    ("DELETE", "/failed/0123456789abcdef.0"),
    ("POST", "/failed/0123456789abcdef.0/retry"),
]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    target = f"http://user:hidden@127.0.0.1:{free_port()}/jobs?key=hidden"
    with running(
        tmp_path_factory.mktemp("api"),
        anonymous=True,
        tokens={"ops": token("ops-secret", admin=True), "app": token("app-secret")},
        routes={"hook": {"target": target, "queues": ["high", "low"]}},
    ) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    return shared.clean()


def admin(bridge, method, path, **more):
    return bridge.http.request(method, f"/v1/admin{path}", headers=bearer("ops-secret"), **more)


def named(bridge, kind, name):
    return next(one for one in admin(bridge, "GET", "/status").json()[kind] if one["name"] == name)


def job(number):
    return json.dumps({"class": "A", "args": [number]})


@pytest.mark.parametrize(("method", "path"), CALLS)
def test_every_call_needs_an_admin_token_and_refuses_other_sites(rig, method, path):
    def status(headers):
        return rig.bridge.http.request(method, f"/v1/admin{path}", headers=headers).status_code

    assert [status({}), status(bearer("wrong")), status(bearer("app-secret"))] == [401, 401, 403]
    assert status(bearer("ops-secret") | {"origin": "https://elsewhere.example"}) == 403
    assert status(bearer("ops-secret") | {"origin": rig.bridge.url}) in (200, 404, 422)


def test_status_counts_queues_and_routes_and_shows_no_secret(rig):
    rig.redis.push("mail", job(1), job(2))
    rig.redis.push("high", job(3))
    rig.redis.push("low", job(4))
    rig.redis.client.mset({"resque:stat:processed": 9, "resque:stat:failed": 4})
    rig.bridge.http.post("/v1/jobs", json={"queue": "low", "class": "A", "delay": "1h"})
    add_failures(rig.redis, failure(0))
    response = admin(rig.bridge, "GET", "/status")
    status = response.json()
    assert [(q["name"], q["route"], q["length"], q["delayed"]) for q in status["queues"]] == [
        ("high", "hook", 1, 0),
        ("low", "hook", 1, 1),
        ("mail", None, 2, 0),
    ]
    (route,) = status["routes"]
    assert (route["queued"], route["delayed"], route["breaker"], route["processes"]) == (2, 1, "closed", 0)
    assert (status["processed"], status["failed"], status["failed_jobs"]) == (9, 4, 1)
    assert "hidden" not in response.text
    assert response.headers["cache-control"] == "no-store"


def test_status_survives_odd_names_and_keys_of_the_wrong_type(rig):
    rig.redis.client.sadd("resque:queues", b"\xff", "broken")
    rig.redis.client.mset({"resque:queue:broken": "x", "resque:failed": "x", "resque:stat:failed": "x"})
    assert named(rig.bridge, "queues", "broken")["length"] == 0


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/routes/hok/pause", None, 404, "did you mean `hook`"),
        ("/routes/hook/retry-now", {"id": "*"}, 422, "not a job's id"),
        ("/routes/hook/retry-now", {"id": "gone"}, 404, "no job with this id"),
        ("/queues/high/release", None, 409, "retry-now"),
        ("/queues/a b/release", None, 404, "not a queue's name"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(rig, path, body, status, words):
    response = admin(rig.bridge, "POST", path, json=body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True)


def test_pause_stops_a_route_in_another_process_until_resumed(serve, redis, webhook):
    routes = {"hook": {"target": webhook.url}}
    gateway = serve("gateway", routes=routes, grpc=False)
    serve("worker", routes=routes)
    assert admin(gateway, "POST", "/routes/hook/pause").json() == {"route": "hook", "paused": True}
    redis.push("hook", job(1))
    holds_for(lambda: not webhook.deliveries, 0.5)
    assert named(gateway, "routes", "hook")["paused"]
    admin(gateway, "POST", "/routes/hook/resume")
    webhook.wait_for(1)


def test_retry_now_ends_the_backoff_of_one_job_or_of_all(serve, redis, webhook):
    route = {"target": webhook.url, "queues": ["high", "low"], "backoff": {"first": "1h"}, "lease": "10m"}
    bridge = serve(routes={"hook": route}, grpc=False)
    webhook.answer = lambda delivery: 500 if delivery.attempt == 1 else 200
    redis.push("high", *map(job, range(700)))
    redis.push("low", job(700))
    until(lambda: named(bridge, "routes", "hook")["retrying"] == 701, 60)

    chosen = webhook.deliveries[3].id
    assert admin(bridge, "POST", "/routes/hook/retry-now", json={"id": chosen}).json()["retried"] == 1
    assert webhook.wait_for(702)[-1].id == chosen
    assert named(bridge, "routes", "hook")["retrying"] == 700
    assert admin(bridge, "POST", "/routes/hook/retry-now").json()["retried"] >= 700
    until(lambda: len(webhook.deliveries) == 1402, 60)
    assert len({(delivery.id, delivery.attempt) for delivery in webhook.deliveries}) == 1402


def test_a_removed_routes_jobs_stay_visible_until_released(serve, redis, webhook):
    route = {"target": webhook.url, "backoff": {"first": "1h"}, "lease": "2s"}
    old, new = serve(routes={"gone": route}, grpc=False), serve(grpc=False)
    webhook.answer = lambda d: webhook.closing.wait() and 200 if d.body == job(0).encode() else 500
    redis.push("gone", *map(job, range(301)))
    until(lambda: named(new, "queues", "gone")["retrying"] == 300, 60)
    redis.client.srem("resque:queues", "gone")
    held = {"name": "gone", "route": None, "length": 0, "delayed": 0, "running": 1, "retrying": 300}
    assert named(new, "queues", "gone") == held

    admin(old, "POST", "/routes/gone/pause")
    answer = admin(new, "POST", "/queues/gone/release").json()
    assert answer == {"queue": "gone", "released": 300, "running": 1}
    old.kill()
    until(lambda: admin(new, "POST", "/queues/gone/release").json()["running"] == 0)
    assert sorted(queued_numbers(redis, "gone")) == [*range(301)]
    assert named(new, "queues", "gone") == held | {"length": 301, "running": 0, "retrying": 0}


def test_without_redis_the_process_lives_but_is_not_ready(serve, redis):
    bridge = serve(grpc=False)
    assert bridge.http.get("/readyz").status_code == 200
    redis.kill()
    ready = bridge.http.get("/readyz")
    assert (bridge.http.get("/healthz").status_code, ready.status_code) == (200, 503)
    assert str(redis.port) not in ready.text
    assert admin(bridge, "GET", "/status").status_code == 503
    assert admin(bridge, "POST", "/failed/retry", json={"all": True}).status_code == 503
    redis.start()
    until(lambda: bridge.http.get("/readyz").status_code == 200)


def test_release_leaves_resque_no_job_that_was_cancelled_or_is_done(serve, redis, webhook):
    routes = {"gone": {"target": webhook.url, "pending_timeout": "1h"}}
    old, new = serve("gateway", routes=routes, grpc=False), serve(grpc=False)

    def submit(number):
        request = {"queue": "gone", "class": "A", "args": [number], "track": True}
        return "/v1/jobs/" + old.http.post("/v1/jobs", json=request).json()["id"]

    webhook.answer = lambda delivery: Reply(headers={"bridge-result": "pending"})
    worker, done = serve("worker", routes=routes), submit(0)
    token = webhook.wait_for(1)[0].headers["bridge-token"]
    assert worker.stop() == 0
    # This gateway has never heard of the route.
    assert new.http.post(f"/v1/deliveries/{token}/result", json={"result": "success"}).status_code == 204
    cancelled, kept = submit(1), submit(2)
    redis.push("gone", *map(job, range(3, 1200)))
    assert (old.http.delete(cancelled).status_code, new.http.delete(kept).status_code) == (200, 409)

    assert admin(new, "POST", "/queues/gone/release").json()["released"] == 0
    assert queued_numbers(redis, "gone") == [*range(2, 1200)]
    assert [new.http.get(path).json().get("state") for path in (done, cancelled, kept)] == [
        "succeeded",
        "cancelled",
        None,
    ]


def test_a_raw_entry_cannot_take_over_a_tracked_job(serve, redis, webhook):
    bridge = serve("gateway", raw_queues=["q"], routes={"q": {"target": webhook.url}}, grpc=False)
    bridge.http.post("/v1/jobs", json={"queue": "q", "class": "A", "track": True})
    (entry,) = redis.queue("q")
    for copy in (entry, entry + b" ", b"junk" + entry):
        assert bridge.http.post("/v1/queues/q/raw", content=copy).status_code == 422
