"""The scenario that every language's example producer and worker must pass."""

import base64
import contextlib
import hmac
import json
import os
import subprocess
import time

import grpc
import httpx
import pytest

from bridge.v1.worker_pb2 import PerformRequest
from bridge.v1.worker_pb2_grpc import WorkerServiceStub
from tests.harness.waiting import until

from .harness import ARGS, SECRET, TOKEN, Bridge, running
from .programs import CLIENTS, HELPERS, PRODUCERS, SCHEMES, WORKERS, python
from .relay import Relay

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
RAILS_ENTRY = """
    require "active_job"; require "active_support/all"; require "json"
    class Describe < ActiveJob::Base; end
    wrapper = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"
    jobs = [Describe.new(1, :fast, { a: { b: 2 } }, size: [{ w: 3 }]), Describe.new({ a: 1 })]
    puts jobs.map { JSON.generate(class: wrapper, args: [_1.serialize]) }
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Bridge(stack, tmp_path_factory.mktemp("gateway"))


@pytest.mark.parametrize("kind", PRODUCERS, ids="-".join)
def test_a_producer_writes_what_resque_would_and_reports_a_refusal(gateway, kind):
    def produce(queue):
        environment = os.environ | {"BRIDGE_URL": gateway.url(kind[1]), "BRIDGE_TOKEN": TOKEN}
        command = [*PRODUCERS[kind], queue, "Mail::Welcome", json.dumps(ARGS, ensure_ascii=False)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout + done.stderr

    queue = "-".join(["plain", *kind])
    code, said = produce(queue)
    assert code == 0, said
    entry = json.dumps({"class": "Mail::Welcome", "args": ARGS}, ensure_ascii=False, separators=(",", ":"))
    assert gateway.entries(queue) == [entry.encode()]

    code, said = produce("payroll")
    assert code != 0
    assert "payroll" in said
    assert gateway.entries("payroll") == []


@pytest.mark.parametrize("kind", WORKERS, ids="-".join)
def test_a_worker_performs_signed_jobs_only(stack, tmp_path, kind):
    bridge = Bridge(stack, tmp_path, kind[1])
    bridge.start_worker(kind)

    def outcome(*job, **fields):
        return bridge.ending(bridge.submit(*job, **fields))

    assert outcome("Echo", ARGS).items() >= {"state": "succeeded", "attempts": 1, "output": ARGS}.items()
    assert outcome("Flaky").items() >= {"state": "succeeded", "attempts": 2}.items()
    assert outcome("Reject").items() >= {"state": "buried", "attempts": 1}.items()
    assert "no such user" in json.loads(bridge.redis.lindex("resque:failed", 0))["error"]
    unknown = outcome("Unheard", max_attempts=2)
    assert (unknown["state"], unknown["attempts"]) == ("buried", 2)
    assert "no handler for Unheard" in unknown["error"]

    def deliver(**change):
        return deliver_directly(kind[1], bridge.worker_port, **change)

    assert deliver() == "accepted"
    assert deliver(secret=None) == deliver(secret="whsec_d3Jvbmc=") == "unauthenticated"
    assert deliver(age=400) == deliver(age=-400) == "unauthenticated"
    assert deliver(text="x" * 4 * 1024 * 1024) == "too large"

    if kind in HELPERS:
        check_helper(bridge, outcome)


def check_helper(bridge, outcome):
    assert outcome("Echo", [10**30])["output"] == [10**30]
    assert outcome("Stale")["state"] == "expired"
    started = time.monotonic()
    assert outcome("Throttled")["attempts"] == 2
    assert time.monotonic() - started >= 1

    failure = json.loads(bridge.redis.lindex("resque:failed", 0))
    assert failure["exception"] == "Abort"
    assert "worker." in failure["backtrace"][0]

    user = {"_aj_globalid": "gid://app/User/1"}
    job = outcome("Describe", [user, {"a": 1}], kwargs={"size": {"w": 3}}, traceparent=TRACEPARENT)
    assert job["output"].pop("traceparent").split("-")[1] == TRACEPARENT.split("-")[1]
    assert job["output"] == {
        "id": job["id"],
        "queue": "remote",
        "args": [user, {"a": 1}],
        "kwargs": {"size": {"w": 3}},
    }

    bridge.redis.rpush("resque:queue:remote", '{"class":"Long","bridge":{"id":"%s"}}' % (id := "0" * 32))
    assert bridge.worker_said(f"pending {id} ")

    bridge.redis.rpush("resque:queue:remote", b"\xff\x00raw")
    assert bridge.worker_said("raw ") == b"\xff\x00raw".hex()


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_a_helper_unwraps_what_rails_writes(stack, tmp_path, language):
    bridge = Bridge(stack, tmp_path, "http")
    bridge.start_worker((language, "http"))
    entries = subprocess.check_output(["ruby", "-e", RAILS_ENTRY], timeout=60).splitlines()
    url = f"http://127.0.0.1:{bridge.worker_port}"
    seen = [httpx.post(url, content=entry, headers=signed(entry)).json() for entry in entries]
    assert [(job["args"], job["kwargs"]) for job in seen] == [
        ([1, "fast", {"a": {"b": 2}}], {"size": [{"w": 3}]}),
        ([{"a": 1}], {}),
    ]


@pytest.mark.parametrize("kind", [kind for kind in WORKERS if kind[0] != "php"], ids="-".join)
def test_a_worker_does_not_start_without_a_secret(kind):
    environment = {name: value for name, value in os.environ.items() if name != "WORKER_SECRET"}
    command = [*WORKERS[kind], f"{kind[1]}://127.0.0.1:0"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)
    assert done.returncode != 0
    assert "secret" in done.stderr.lower()


@pytest.mark.parametrize(
    "fault",
    ["[print('working'), throw new Exception()]", "[ini_set('memory_limit', '8M'), range(0, 1e7)]", "exit"],
    ids=["printing", "fatal", "exit"],
)
def test_a_php_handler_that_dies_is_no_success(stack, tmp_path, fault):
    bridge, script = Bridge(stack, tmp_path, "http"), tmp_path / "worker.php"
    script.write_text((CLIENTS / "php/worker.php").read_text().replace("=> $args,", f"=> {fault},"))
    # With no php.ini, as in PHP's own images, errors are printed into the reply.
    command = ["php", "-n", "-S", f"127.0.0.1:{bridge.worker_port}", script]
    stack.enter_context(running(command, [bridge.worker_port], env=os.environ | {"WORKER_SECRET": SECRET}))
    assert bridge.ending(bridge.submit("Echo", max_attempts=1))["state"] == "buried"


def test_curl_goes_on_with_heartbeats_after_one_is_lost(stack, tmp_path):
    bridge = Bridge(stack, tmp_path, "http")
    bridge.start_worker(("python", "http"))
    relay = stack.enter_context(Relay(bridge.ports["http"]))
    token = bridge.worker_said(f"pending {bridge.submit('Long')} ")
    settings = {"BRIDGE_URL": f"http://127.0.0.1:{relay.port}", "DELIVERY_TOKEN": token}
    environment = os.environ | settings | {"HEARTBEAT_SECONDS": "0.1"}
    with running([CLIENTS / "curl/long-job.sh", "cat"], env=environment, stdin=subprocess.PIPE):
        until(lambda: relay.requests() >= 2)
        relay.lose = b"HTTP"
        until(lambda: not relay.lose)
        before = relay.requests()
        until(lambda: relay.requests() > before + 1, 15)


def test_curl_ends_a_long_job_with_its_commands_result(stack, tmp_path):
    bridge = Bridge(stack, tmp_path, "http")
    bridge.start_worker(("python", "http"))
    for command, state in [("true", "succeeded"), ("false", "buried")]:
        id = bridge.submit("Long", max_attempts=1)
        token = bridge.worker_said(f"pending {id} ")
        environment = os.environ | {"BRIDGE_URL": bridge.url("http"), "DELIVERY_TOKEN": token}
        environment["HEARTBEAT_SECONDS"] = "0.1"
        subprocess.run([CLIENTS / "curl/long-job.sh", command], env=environment, check=True, timeout=60)
        assert (ended := bridge.ending(id))["state"] == state
    assert "exit status 1" in ended["error"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_python_package_comes_without_the_server(scheme, tmp_path):
    names = "bridge_client", "bridge", "redis", "msgspec", "starlette", "grpc"
    code = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"
    found = subprocess.check_output([*python(scheme), "-c", code], cwd=tmp_path, text=True, timeout=30)
    assert found.split() == ["bridge_client", *(["grpc"] if scheme == "grpc" else [])]


def signed(body, secret=SECRET, age=0):
    timestamp = str(int(time.time()) - age)
    headers = {"webhook-id": "1", "webhook-timestamp": timestamp, "bridge-attempt": "1"}
    if secret:
        key = base64.b64decode(secret.removeprefix("whsec_"))
        digest = hmac.digest(key, f"1.{timestamp}.".encode() + body, "sha256")
        # Two signatures, as while a secret is rotated.
        headers["webhook-signature"] = f"v1,b2xk v1,{base64.b64encode(digest).decode()}"
    return headers


def deliver_directly(scheme, port, text="", **signing):
    args = json.dumps([text])
    if scheme == "http":
        body = f'{{"class":"Echo","args":{args}}}'.encode()
        headers = signed(body, **signing) | {"content-type": "application/json"}
        status = httpx.post(f"http://127.0.0.1:{port}", content=body, headers=headers).status_code
        return {200: "accepted", 401: "unauthenticated", 413: "too large"}[status]
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        metadata = tuple(signed(f"Echo\n{args}".encode(), **signing).items())
        request = PerformRequest(id="1", attempt=1, class_name="Echo", args_json=args)
        code = WorkerServiceStub(channel).Perform.future(request, metadata=metadata, timeout=10).code()
    names = {"OK": "accepted", "UNAUTHENTICATED": "unauthenticated", "RESOURCE_EXHAUSTED": "too large"}
    return names[code.name]
