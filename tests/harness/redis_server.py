import json
import subprocess

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.harness.ports import free_port
from tests.harness.waiting import until


class RedisServer:
    """A redis-server of the test's own. `client` is a redis-py client for it."""

    def __init__(self, folder, *options, **client_options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.options = options
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(
            "127.0.0.1", self.port, retry=Retry(NoBackoff(), 0), protocol=2, **client_options
        )
        self.start()

    def start(self):
        command = [
            "redis-server",
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            *self.options,
        ]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "redis-server exited"
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def queue(self, name, namespace="resque"):
        return self.client.lrange(f"{namespace}:queue:{name}", 0, -1)

    def push(self, name, *entries, namespace="resque"):
        """As Resque.enqueue does."""
        self.client.sadd(f"{namespace}:queues", name)
        self.client.rpush(f"{namespace}:queue:{name}", *entries)

    def failed(self, key="resque:failed"):
        return [json.loads(entry) for entry in self.client.lrange(key, 0, -1)]

    def leaked_keys(self):
        """The bridge's keys that neither expire nor belong to a job that is still there."""
        client = self.client
        keys = {key for key in client.scan_iter("*:bridge:v1:*", 10_000) if client.pttl(key) == -1}
        leaked = set()
        for key in keys:
            prefix, _, name = key.partition(b"bridge:v1:")
            kind, _, queue = name.partition(b":")
            own = prefix + b"bridge:v1:"
            match kind:
                case b"workers" | b"paused":
                    fine = True
                case b"held":
                    fine = client.hlen(key) == sum(
                        client.zcard(own + k + queue) for k in (b"leased:", b"waiting:")
                    )
                case b"leased" | b"waiting" | b"notes":
                    held = set(client.hkeys(own + b"held:" + queue))
                    fine = set(client.hkeys(key) if kind == b"notes" else client.zrange(key, 0, -1)) <= held
                case b"holding":
                    fine = all(client.exists(own + b"held:" + q) for q in client.smembers(key))
                case b"delayed":
                    queues = client.zrange(own + b"schedule", 0, -1)
                    fine = client.hlen(key) == sum(client.zcard(own + b"due:" + q) for q in queues)
                case b"due":
                    fine = own + b"delayed" in keys and client.zscore(own + b"schedule", queue) is not None
                case b"schedule":
                    fine = all(client.exists(own + b"due:" + q) for q in client.zrange(key, 0, -1))
                case b"job":
                    waits_in = prefix + b"queue:" + client.hget(key, "queue")
                    fine = client.hget(key, "state") == b"cancelled" and client.exists(waits_in)
                case _:
                    fine = False
            if not fine:
                leaked.add(key)
        return leaked
