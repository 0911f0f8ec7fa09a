import pytest

from tests.harness.ports import free_port
from tests.harness.service import run_command, to_toml
from tests.harness.waiting import until


@pytest.fixture
def check(redis, tmp_path):
    """Returns the exit code and the findings, by level."""

    def run(*flags, **config):
        (tmp_path / "bridge.toml").write_text(to_toml({"redis": redis.url, "anonymous": True} | config))
        done = run_command("check", *flags, cwd=tmp_path)
        assert done.stderr == ""
        found = {"ok": [], "warning": [], "error": []}
        for line in done.stdout.splitlines():
            level, text = line.split(maxsplit=1)
            found[level].append(text)
        return done.returncode, found

    return run


def test_a_sound_set_up_has_no_warning_even_beside_a_running_bridge(
    check, serve, redis, webhook, grpc_worker
):
    redis.client.config_set("appendonly", "yes")
    routes = {"hook": {"target": webhook.url}, "rpc": {"target": grpc_worker.url}}
    serve(routes=routes)
    until(lambda: redis.client.scard("resque:workers") == 2)

    code, found = check(routes=routes)

    assert (code, len(found["ok"]), found["warning"], found["error"]) == (0, 4, [], [])
    assert webhook.deliveries == grpc_worker.deliveries == []


def test_what_may_bite_is_a_warning_and_nothing_is_written(check, redis):
    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    redis.client.sadd("resque:failed_queues", "mail_failed")

    code, found = check()

    assert code == 0
    expected = ["allkeys-lru", "appendonly yes", "has no Resque keys", 'failure_backend = "multi_queue"']
    for words, warning in zip(expected, found["warning"], strict=True):
        assert words in warning
    assert redis.client.keys() == [b"resque:failed_queues"]


def test_what_is_wrong_now_is_an_error(check):
    dead = f"127.0.0.1:{free_port()}"

    code, found = check(redis=f"redis://{dead}", routes={"a": {"target": f"grpc://{dead}"}})

    assert code == 1
    assert found["error"][0].startswith(f"Redis at {dead}: ")
    assert found["error"][1].startswith(f"route a: cannot connect to grpc://{dead}: ")


def test_missing_replicas_are_an_error_and_a_gateway_tries_no_target(check):
    routes = {"a": {"target": f"http://127.0.0.1:{free_port()}"}}

    code, found = check("--role", "gateway", replicas=1, routes=routes)

    assert (code, found["error"]) == (1, ["`replicas` is 1, but Redis has 0, so every job would get 503"])


def test_workers_that_may_take_routed_jobs_are_named_with_the_fix(check, redis, webhook):
    rivals = {
        "web-1:1:* web-2:1:*": "QUEUE='*,!thumbs,!video:hd'",
        "web-3:1:mail,thumbs": "QUEUE=mail",
        "web-4:1:thu*,mail": "QUEUE='thu*,mail,!thumbs'",
        "web-5:1:video:hd": "stop them",
    }
    harmless = ["ok:1:mail", "ok:2:thumbs2,mail*", "ok:3:t*,!thumbs"]
    redis.client.sadd("resque:workers", *" ".join(rivals).split(), *harmless, b"web-6\x1b[2J\xff:1:thumbs")

    code, found = check(routes={"media": {"target": webhook.url, "queues": ["thumbs", "video:hd"]}})

    assert code == 0
    *named, hostile = [warning for warning in found["warning"] if "may take" in warning]
    for (workers, fix), warning in zip(rivals.items(), named, strict=True):
        assert f": {workers}; " in warning
        assert fix in warning
    assert r"web-6\x1b[2J" in hostile
