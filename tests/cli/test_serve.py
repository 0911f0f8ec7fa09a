import base64
import socket

import pytest
from standardwebhooks import Webhook

from tests.harness.ports import free_port
from tests.harness.service import run_command, to_toml
from tests.harness.waiting import until


@pytest.fixture
def run_serve(tmp_path):
    """For starts that must fail. Its Redis is a port where nothing listens."""

    def run(*flags, env=None, **config):
        defaults = {"redis": f"redis://127.0.0.1:{free_port()}", "http": "127.0.0.1:0", "grpc": False}
        (tmp_path / "bridge.toml").write_text(to_toml(defaults | config))
        return run_command("serve", *flags, cwd=tmp_path, env=env)

    return run


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"anonymus": True}, "anonymus: unknown key; did you mean `anonymous`?"),
        ({}, "Make one with `resque-bridge secret`"),
        ({"anonymous": True, "redis": "redis://:hunter2/@127.0.0.1:9"}, "redis: must be redis://"),
        (
            {"anonymous": True, "routes": {"a": {"target": "http://127.0.0.1:9", "secret": "hunter2!"}}},
            "routes.a.secret: must be `whsec_` and base64",
        ),
        ({"anonymous": True, "classes": {"A": {"schema": "absent.json"}}}, 'classes."A".schema: cannot read'),
    ],
)
def test_a_bad_configuration_exits_2_with_one_message(run_serve, config, message):
    done = run_serve(**config)

    assert done.returncode == 2
    assert done.stderr.startswith("resque-bridge: bad configuration: ")
    assert message in done.stderr
    assert "hunter2" not in done.stderr + done.stdout


def test_a_bad_flag_exits_2(run_serve):
    done = run_serve("--role", "wroker")

    assert done.returncode == 2
    assert "worker" in done.stderr


def test_flags_beat_the_file_and_a_port_in_use_exits_1(run_serve, redis):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = ["--http", address, "--redis", redis.url]
        done = run_serve(*flags, env={"BRIDGE_REDIS_URL": "junk"}, anonymous=True)

    assert done.returncode == 1
    assert done.stderr.startswith(f"resque-bridge: cannot listen for HTTP on {address}: ")


def test_a_worker_needs_no_token_and_takes_no_jobs(serve):
    bridge = serve(role="worker", anonymous=False)

    assert bridge.http.get("/readyz").status_code == 200
    assert bridge.http.post("/v1/jobs", json={"queue": "a", "class": "A"}).status_code == 404
    assert bridge.grpc_address is None


def test_no_secret_reaches_the_log_the_failed_list_or_check(serve, redis):
    redis.client.execute_command("ACL", "SETUSER", "app", "on", ">hunter2", "~*", "&*", "+@all")
    route = {
        "target": f"http://me:hunter2@127.0.0.1:{free_port()}/hunter2?key=hunter2",
        "secret": "whsec_hunter2hunter2hunter2hunter2AAAA",
        "headers": {"x-key": "hunter2"},
        "retry": False,
    }
    bridge = serve(
        redis=redis.url.replace("//", "//app:hunter2@"),
        tokens={"app": {"token": "hunter2", "queues": ["*"], "classes": ["*"]}},
        routes={"a": route},
    )
    redis.push("a", '{"class":"A","args":[]}')
    failed = until(redis.failed)
    checked = run_command("check", cwd=bridge.folder)
    bridge.stop()

    assert "cannot connect" in checked.stdout
    assert "hunter2" not in f"{bridge.log_text}{failed}{checked.stdout}{checked.stderr}"


def test_secret_prints_a_new_one_that_signs_webhooks(serve, redis, webhook, tmp_path):
    secret, other = (run_command("secret", cwd=tmp_path).stdout for _ in range(2))
    (tmp_path / "secret").write_text(secret)
    serve(routes={"a": {"target": webhook.url, "secret": {"file": str(tmp_path / "secret")}}})
    redis.push("a", '{"class":"A","args":[]}')
    (delivery,) = webhook.wait_for(1)

    assert secret != other
    assert len(base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)) >= 32
    assert Webhook(secret.strip()).verify(delivery.body, delivery.headers)["class"] == "A"
