"""One Redis and one service for a module's small cases, and failed entries as Ruby writes them."""

import contextlib
import json
from dataclasses import dataclass

from tests.harness.redis_server import RedisServer
from tests.harness.service import Bridge


@dataclass
class Rig:
    redis: RedisServer
    bridge: Bridge

    def clean(self):
        assert "traceback" not in self.bridge.log_text.lower()
        self.redis.client.flushall()
        return self


@contextlib.contextmanager
def running(folder, role="gateway", **config):
    redis = RedisServer(folder / "redis")
    try:
        defaults = {"redis": redis.url, "grpc": False, "anonymous": "tokens" not in config}
        with contextlib.closing(Bridge(folder, defaults | config, role)) as bridge:
            yield Rig(redis, bridge)
            assert "traceback" not in bridge.log_text.lower()
    finally:
        redis.kill()


def token(secret, admin=False):
    return {"token": secret, "queues": ["*"], "classes": ["*"], "admin": admin}


def bearer(secret):
    return {"authorization": f"Bearer {secret}"}


def failure(number, job_class="Mail", **changes):
    entry = {
        "failed_at": "2020/01/05 07:00:00 UTC",
        "payload": {"class": job_class, "args": [number]},
        "exception": "RuntimeError",
        "error": "boom",
        "backtrace": ["mail.rb:1:in `perform'"],
        "worker": "host:1:mail",
        "queue": "mail",
    }
    return json.dumps(entry | changes, separators=(",", ":"))


def add_failures(redis, *entries, own_list=None):
    """`own_list` is a queue's list under the multi-queue backend."""
    if own_list:
        redis.client.sadd("resque:failed_queues", own_list)
    redis.client.rpush(f"resque:{own_list or 'failed'}", *entries)


def queued_numbers(redis, queue="mail"):
    return [json.loads(entry)["args"][0] for entry in redis.queue(queue)]


def failed_numbers(redis, key="resque:failed"):
    return [entry["payload"]["args"][0] for entry in redis.failed(key)]


def bulk(bridge, action, **request):
    """The last line of progress."""
    response = bridge.http.post(f"/v1/admin/failed/{action}", json=request)
    assert response.status_code == 200, response.text
    last = json.loads(response.text.splitlines()[-1])
    assert last["finished"]
    return last
