"""Real processes on loopback: Redis, the bridge, example workers and client drivers."""

import base64
import contextlib
import json
import subprocess
import sys
from pathlib import Path

import httpx

from tests.harness.ports import free_port, is_listening
from tests.harness.redis_server import RedisServer
from tests.harness.service import environment
from tests.harness.waiting import until

from .programs import DRIVERS, worker_command

TOKEN = "conformance-token-0123456789abcdef"
SECRET = "whsec_" + base64.b64encode(b"conformance secret, 32 bytes long").decode()
# Survives every language: the integer is beyond a double, but within 64 bits.
ARGS = [9007199254740993, 2.5, 'é "日本" 🎉', [], {}, {"b": None, "a": True}]


@contextlib.contextmanager
def running(command, ports=(), **options):
    with subprocess.Popen(command, **options) as process:
        try:
            until(lambda: process.poll() is not None or all(map(is_listening, ports)), 60)
            assert process.poll() is None, f"{command} exited"
            yield process
        finally:
            process.kill()


class Bridge:
    """A Redis and a bridge. With a `scheme`, the queue `remote` is routed to `worker_port`."""

    def __init__(self, stack, folder, scheme=None, settings=""):
        self.stack, self.folder = stack, folder
        self.ports = {"http": free_port(), "grpc": free_port()}
        self.worker_port = free_port()
        server = RedisServer(folder / "redis")
        stack.callback(server.kill)
        self.redis = server.client
        route = f"""
            [routes.remote]
            target = "{scheme}://127.0.0.1:{self.worker_port}"
            secret = "{SECRET}"
            backoff = {{ first = "20ms", max = "100ms" }}
            pending_timeout = "1m"
        """
        (folder / "bridge.toml").write_text(f"""
            redis = "{server.url}"
            http = "127.0.0.1:{self.ports["http"]}"
            grpc = "127.0.0.1:{self.ports["grpc"]}"
            {settings}
            [tokens.conformance]
            token = "{TOKEN}"
            queues = ["plain*", "remote"]
            classes = ["*"]
            [classes."*Job"]
            active_job = true
            [classes.Describe]
            active_job = true
            {route if scheme else ""}
        """)
        serve = [Path(sys.executable).with_name("resque-bridge"), "serve", "--config", folder / "bridge.toml"]
        stack.enter_context(running(serve, self.ports.values(), env=environment()))
        headers = {"authorization": f"Bearer {TOKEN}"}
        self.http = stack.enter_context(httpx.Client(base_url=self.url("http"), headers=headers, timeout=40))

    def url(self, scheme):
        return f"{scheme}://127.0.0.1:{self.ports[scheme]}"

    def entries(self, queue):
        return self.redis.lrange(f"resque:queue:{queue}", 0, -1)

    def submit(self, class_name, args=(), **fields):
        job = {"queue": "remote", "class": class_name, "args": args, "track": True, **fields}
        reply = self.http.post("/v1/jobs", json=job)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def ending(self, id):
        return self.http.get(f"/v1/jobs/{id}?wait=30s").raise_for_status().json()

    def start_worker(self, kind):
        with (self.folder / "worker.log").open("w") as log:
            command = worker_command(kind, self.worker_port)
            env = environment(WORKER_SECRET=SECRET)
            self.stack.enter_context(running(command, [self.worker_port], env=env, stdout=log))

    def worker_said(self, start):
        """The rest of the first line that the worker prints with this start."""

        def find():
            lines = (self.folder / "worker.log").read_text().splitlines(keepends=True)
            return [line for line in lines if line.startswith(start) and line.endswith("\n")]

        return until(find)[0].removeprefix(start).strip()


class Driver:
    """A client in a process of its own; its methods are the client's."""

    def __init__(self, stack, kind, url, **options):
        command = [*DRIVERS[kind], url, json.dumps({"token": TOKEN} | options)]
        self.process = stack.enter_context(running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def send(self, calls):
        self.process.stdin.write(json.dumps(calls).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def together(self, calls):
        self.send(calls)
        return self.receive()

    def __getattr__(self, method):
        return lambda *args, **named: self.together([(method, args, named)])[0]
