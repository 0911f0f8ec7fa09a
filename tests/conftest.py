import contextlib

import pytest
from hypothesis import HealthCheck, settings

from tests.harness.redis_server import RedisServer
from tests.harness.service import Bridge
from tests.harness.workers import GrpcWorker, WebhookWorker

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def exits():
    """Clean-ups, run when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def redis(tmp_path):
    """A new redis-server. A test that leaks one of the bridge's keys fails."""
    server = RedisServer(tmp_path / "redis")
    try:
        yield server
        if server.process.poll() is None:
            assert not server.leaked_keys()
    finally:
        server.kill()


@pytest.fixture
def serve(redis, tmp_path):
    """`serve(role=…, env=…, **config)` starts the service; it is anonymous unless it has tokens."""
    bridges = []

    def start(role="all", env=None, **config):
        defaults = {"redis": redis.url, "anonymous": "tokens" not in config}
        bridges.append(Bridge(tmp_path, defaults | config, role, env))
        return bridges[-1]

    yield start
    for bridge in bridges:
        bridge.close()
    for bridge in bridges:
        crashes = [line for line in bridge.logs() if "traceback" in line and line["message"] != "hook raised"]
        assert not crashes
        assert "\nTraceback" not in bridge.log_text


@pytest.fixture
def webhook():
    with contextlib.closing(WebhookWorker()) as worker:
        yield worker


@pytest.fixture
def grpc_worker():
    with contextlib.closing(GrpcWorker()) as worker:
        yield worker
