"""One way to set up, answer and watch a route, whatever its kind of target."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import grpc

from bridge.v1 import worker_pb2
from tests.harness.redis_server import RedisServer
from tests.harness.service import Bridge
from tests.harness.waiting import until
from tests.harness.workers import GrpcWorker, Reply, WebhookWorker

ROOT = Path(__file__).parents[2]
KINDS = ("webhook", "grpc", "python")
QUICK = {"first": "20ms", "max": "20ms"}


def entry(*args, **marks):
    job = {"class": "Job", "args": args} | ({"bridge": marks} if marks else {})
    return json.dumps(job, separators=(",", ":")).encode()


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@dataclass
class Say:
    """A result: by status or exception, or else `named`. "down" is a target that cannot take jobs."""

    result: str
    named: bool = False
    error: str = "it broke"
    retry_after: int = 0

    def over_webhook(self):
        statuses = {"success": 200, "failed": 500, "abort": 422, "down": 503}
        headers = {"retry-after": self.retry_after} if self.retry_after else {}
        if self.named or self.result not in statuses:
            # The status says the opposite, to show that the name beats it.
            status = 500 if self.result == "success" else 200
            headers["bridge-result"] = self.result
        else:
            status = statuses[self.result]
        return Reply(status, json.dumps({"error": self.error}).encode(), headers)

    def over_grpc(self):
        code = grpc.StatusCode
        statuses = {"success": None, "failed": code.INTERNAL, "abort": code.INVALID_ARGUMENT}
        statuses["down"] = code.UNAVAILABLE
        if self.result in statuses and not (self.named or self.retry_after):
            return statuses[self.result]
        result = 99 if self.result == "unexpected" else f"RESULT_{self.result.upper()}"
        return worker_pb2.PerformResponse(
            result=result, error=self.error, retry_after={"seconds": self.retry_after}
        )

    def over_python(self):
        return Reply(200, json.dumps([self.result, self.named, self.error]).encode())


SUCCESS, FAILED, ABORT, DOWN = map(Say, ("success", "failed", "abort", "down"))


class PythonProgram(Bridge):
    """python_worker.py, with the service's ways to stop it and read its log."""

    def __init__(self, parent, config):
        self._log = Path(tempfile.mkdtemp(dir=parent)) / "log"
        command = [sys.executable, "-m", "tests.worker.python_worker", json.dumps(config)]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=ROOT, stderr=log)

    def close(self):
        self.kill()


class Route:
    """A route's side of a test. `answer(delivery)` returns a Say, or what the kind's worker takes."""

    def __init__(self, stage, kind, name, options):
        self.stage, self.kind, self.name = stage, kind, name
        self.redis = stage.redis
        self.worker = stage.workers[kind]
        self.queues = options.get("queues", [name])
        self.options = {"target": self.worker.url, "backoff": QUICK} | options
        self.deliveries = []
        self.answer = lambda delivery: SUCCESS

    def says(self, *answers):
        """By attempt; the last one repeats."""
        self.answer = lambda delivery: answers[min(delivery.attempt, len(answers)) - 1]

    def hang(self):
        self.worker.closing.wait()
        return SUCCESS

    def push(self, *entries):
        self.redis.push(self.queues[0], *entries, namespace=self.stage.namespace)

    def wait_for(self, count, timeout=30):
        until(lambda: len(self.deliveries) >= count, timeout)
        return self.deliveries

    def content(self, delivery):
        """An entry's bytes, or for a job over gRPC its class and arguments in the same form."""
        body = delivery.body
        if self.kind != "grpc":
            return body
        if body.HasField("raw"):
            return body.raw
        return f'{{"class":"{body.class_name}","args":{body.args_json}}}'.encode()

    def args(self, delivery):
        return json.loads(self.content(delivery))["args"]

    def failed(self):
        entries = self.redis.failed(f"{self.stage.namespace}:failed")
        return [failure for failure in entries if failure["queue"] in self.queues]

    def drain(self, timeout=30):
        """Waits until every job has had its final outcome."""
        prefixes = [f"{self.stage.namespace}:{part}:" for part in ("queue", "bridge:v1:held")]
        keys = [prefix + queue for prefix in prefixes for queue in self.queues]
        until(lambda: not self.redis.client.exists(*keys), timeout)

    def logs(self, message):
        lines = [line for process in self.stage.processes for line in process.logs()]
        return [x for x in lines if x["message"].startswith(message) and x.get("queue") in self.queues]


class Stage(contextlib.ExitStack):
    """A Redis, a worker of each kind, and the processes that deliver to them."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.namespace = "resque"
        self.redis = RedisServer(folder / "redis")
        self.callback(self.redis.kill)
        self.workers = {"webhook": WebhookWorker(), "grpc": GrpcWorker(), "python": WebhookWorker()}
        for worker in self.workers.values():
            worker.answer = self._answer
            self.callback(worker.close)
        self.routes = {}
        self.processes = []

    def _answer(self, delivery):
        route = next(route for route in self.routes.values() if delivery.queue in route.queues)
        route.deliveries.append(delivery)
        answer = route.answer(delivery)
        return getattr(answer, f"over_{route.kind}")() if isinstance(answer, Say) else answer

    def add(self, kind, name="jobs", **options):
        self.routes[name] = Route(self, kind, name, options)
        return self.routes[name]

    def start(self, python=False, env=None, prefix=(), **config):
        """A process for the Python routes, or for all the others."""
        routes = {r.name: r.options for r in self.routes.values() if (r.kind == "python") == python}
        config |= {"redis": self.redis.url, "namespace": self.namespace, "routes": routes}
        if python:
            process = PythonProgram(self.folder, config)
        else:
            process = Bridge(self.folder, config | {"anonymous": True}, env=env, prefix=prefix)
        self.callback(process.close)
        self.processes.append(process)
        if python:
            until(process.logs, 60)
        return process

    def start_both(self):
        return [self.start(), self.start(python=True)]

    def check_clean(self):
        for process in self.processes:
            assert "\nTraceback" not in process.log_text
            if not isinstance(process, PythonProgram):
                assert not [x for x in process.logs() if "traceback" in x and x["message"] != "hook raised"]
            process.kill()
        assert not self.redis.leaked_keys()


def with_options(**options):
    """The options of the test's `route`. `{name}` in one stands for the route's name."""

    def mark(test):
        test.route_options = options
        return test

    return mark


class Crowd:
    """Counts the deliveries that a worker has in hand at once."""

    def __init__(self, pause):
        self._pause = pause
        self._inside = []
        self._sizes = []

    def __call__(self, delivery):
        self._inside.append(None)
        self._sizes.append(len(self._inside))
        self._pause()
        self._inside.pop()
        return SUCCESS

    @property
    def peak(self):
        return max(self._sizes)
