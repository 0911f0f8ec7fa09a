import json
import os
import re
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest
from redis import Redis

from tests.harness.service import COMMAND, environment, run_command, to_toml
from tests.harness.waiting import until

ANY_PORTS = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]


class Dev:
    """`resque-bridge dev`, in a process group of its own, as a terminal would run it."""

    def __init__(self, folder, exits, *flags, **env):
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as output:
            self._output = Path(output.name)
            self.process = subprocess.Popen(
                [*COMMAND, "dev", *ANY_PORTS, *flags],
                cwd=folder,
                env=environment(**env),
                stdout=output,
                stderr=output,
                process_group=0,
            )
        exits.callback(self.process.wait)
        exits.callback(self.process.kill)
        until(lambda: "redis-cli" in self.output or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.output
        self.url = re.search(r"HTTP +(\S+)", self.output)[1]
        self.redis_port = int(re.search(r"redis-cli -p (\d+)", self.output)[1])
        self.redis = exits.enter_context(Redis("127.0.0.1", self.redis_port))
        self.redis_pid = self.redis.info()["process_id"]

    @property
    def output(self):
        return self._output.read_text()

    def submit(self, **job):
        return httpx.post(self.url, json=job, trust_env=False, timeout=30)

    def redis_is_gone(self):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(self.redis_pid)], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")


def test_the_printed_commands_show_each_outcome_and_ctrl_c_stops_everything(tmp_path, exits):
    dev = Dev(tmp_path, exits)
    for command in re.findall(r"^  ((?:curl|redis-cli) .*)", dev.output, re.MULTILINE):
        subprocess.run(command, shell=True, check=True, capture_output=True, env=environment(no_proxy="*"))
    until(lambda: dev.redis.get("resque:stat:processed") == b"4", 40)

    logs = [json.loads(line) for line in dev.output.splitlines() if line.startswith("{")]
    got = [(line["class"], line["attempt"]) for line in logs if line["message"] == "sample worker got a job"]
    assert sorted(got) == [("Broken", 1), ("Flaky", 1), ("Flaky", 2), ("Hello", 1), ("Slow", 1)]
    (buried,) = map(json.loads, dev.redis.lrange("resque:failed", 0, -1))
    assert (buried["payload"]["class"], buried["exception"]) == ("Broken", "SampleError")

    os.killpg(dev.process.pid, signal.SIGINT)
    assert dev.process.wait(40) == 0
    assert dev.redis_is_gone()
    assert "Traceback" not in dev.output


def test_it_takes_classes_and_routes_from_the_file_but_never_its_redis(
    tmp_path, exits, redis, webhook, grpc_worker
):
    config = {
        "redis": redis.url,
        "tokens": {"app": {"token": {"env": "BRIDGE_UNSET"}, "queues": [], "classes": []}},
        "classes": {"Resize": {"queue": "images"}},
        "routes": {"images": {"target": webhook.url}},
    }
    (tmp_path / "bridge.toml").write_text(to_toml(config))
    dev = Dev(tmp_path, exits, "--target", grpc_worker.url, BRIDGE_REDIS_URL=redis.url)

    dev.submit(**{"class": "Resize"}).raise_for_status()
    dev.submit(**{"class": "Mine", "queue": "demo"}).raise_for_status()

    assert webhook.wait_for(1)[0].queue == "images"
    assert grpc_worker.wait_for(1)[0].body.class_name == "Mine"
    assert redis.client.keys() == []


def test_sigkill_in_mid_delivery_loses_nothing_and_leaves_no_redis(tmp_path, exits, webhook):
    route = {"target": webhook.url, "lease": "1s", "concurrency": 1}
    (tmp_path / "bridge.toml").write_text(to_toml({"routes": {"demo": route}}))
    webhook.answer = lambda delivery: webhook.closing.wait() and 200
    doomed = Dev(tmp_path, exits)
    ids = [doomed.submit(**{"class": "A", "queue": "demo"}).json()["id"] for _ in range(3)]
    webhook.wait_for(1)

    doomed.process.kill()
    webhook.answer = lambda delivery: 200
    Dev(tmp_path, exits)

    again = webhook.wait_for(4)[1:]
    assert {job.id: job.attempt for job in again} == dict(zip(ids, [2, 1, 1], strict=True))
    assert doomed.redis_is_gone()


def test_two_may_run_at_once_but_not_in_one_folder(tmp_path, exits):
    (tmp_path / "other").mkdir()
    first, second = Dev(tmp_path, exits), Dev(tmp_path / "other", exits)

    done = run_command("dev", *ANY_PORTS, cwd=tmp_path)

    assert first.redis_port != second.redis_port
    assert (done.returncode, done.stderr) == (
        1,
        "resque-bridge: another `resque-bridge dev` is using .bridge\n",
    )
    assert first.submit(**{"class": "Hello", "queue": "demo"}).status_code == 202


def test_a_port_in_use_exits_1_and_stops_redis(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_command("dev", "--http", f"127.0.0.1:{taken.getsockname()[1]}", cwd=tmp_path)

    assert done.returncode == 1
    assert "cannot listen for HTTP" in done.stderr
    assert "ready to exit" in (tmp_path / ".bridge" / "redis.log").read_text()


@pytest.mark.parametrize(
    ("flags", "env", "code", "message"),
    [
        (["--http", "0.0.0.0:0"], {}, 2, "--http: `dev` takes jobs from anyone"),
        (["--target", "localhost:9000"], {}, 2, "--target: must be http://"),
        (ANY_PORTS, {"PATH": ""}, 1, "redis-server is not on PATH; install it"),
    ],
)
def test_it_says_why_it_cannot_start(tmp_path, flags, env, code, message):
    done = run_command("dev", *flags, cwd=tmp_path, env=env)

    assert done.returncode == code
    assert message in done.stderr
