"""A service and its Redis, shared by many small tests."""

import contextlib
from dataclasses import dataclass

from tests.harness.redis_server import RedisServer
from tests.harness.service import Bridge


def token(name):
    return f"the-secret-of-{name}-0123456789"


TOKENS = {
    name: {"token": token(name), "queues": ["*"], "classes": ["*"]} | scopes
    for name, scopes in {
        "app": {},
        "other": {},
        "admin": {"admin": True},
        "mail": {"queues": ["mail*", "bytes"], "classes": ["Mail::*"]},
    }.items()
}


@dataclass
class Site:
    bridge: Bridge
    redis: RedisServer

    def written(self):
        """Every key that a job could have caused."""
        housekeeping = tuple(b"resque:bridge:v1:" + name for name in (b"write:", b"news"))
        return {key for key in self.redis.client.scan_iter(count=1000) if not key.startswith(housekeeping)}

    def clear(self):
        if keys := self.written():
            self.redis.client.delete(*keys)


@contextlib.contextmanager
def running_site(folder, role="gateway", prefix=(), **config):
    with contextlib.ExitStack() as exits:
        redis = RedisServer(folder / "redis")
        exits.callback(redis.kill)
        bridge = Bridge(folder, {"redis": redis.url} | config, role, prefix=prefix)
        exits.callback(bridge.close)
        yield Site(bridge, redis)
        assert not redis.leaked_keys()
    assert "traceback" not in bridge.log_text.lower()
