"""Resque's list of workers and its pause switch, read as keys, so that these run without Ruby."""

import sys

from tests.harness.service import Bridge
from tests.harness.waiting import holds_for, until

RUBY_WORKER = "web-1:42:mail"
# Stands between the harness and `python -m bridge`, whose first three words it drops.
ON_ANOTHER_HOST = """
import socket, sys
socket.gethostname = lambda: "elsewhere"
del sys.argv[1:4]
from bridge.cli import main
main()
"""


def test_a_killed_bridge_is_taken_out_by_one_on_another_host(serve, redis, webhook, tmp_path, exits):
    def workers():
        return {worker.decode() for worker in redis.client.smembers("resque:workers")}

    routes = {"images": {"target": webhook.url}}
    redis.client.sadd("resque:workers", RUBY_WORKER)
    redis.client.hset("resque:workers:heartbeat", RUBY_WORKER, "2020-01-01T00:00:00Z")
    doomed = serve(routes=routes)
    redis.push("images", '{"class":"Resize","args":[]}')
    (dead,) = until(lambda: workers() - {RUBY_WORKER})
    until(lambda: redis.client.get(f"resque:stat:processed:{dead}"))
    doomed.kill()
    config = {"redis": redis.url, "routes": routes}
    successor = Bridge(tmp_path, config, "worker", prefix=[sys.executable, "-c", ON_ANOTHER_HOST])
    exits.callback(successor.close)

    expected = {RUBY_WORKER, f"elsewhere:{successor.process.pid}:images"}
    until(lambda: workers() == expected, 60)
    assert {worker.decode() for worker in redis.client.hkeys("resque:workers:heartbeat")} == expected
    assert redis.client.keys(f"*{dead}*") == []
    assert redis.failed() == []


def test_pause_all_workers_holds_deliveries_but_not_intake(serve, redis, webhook):
    bridge = serve(routes={"images": {"target": webhook.url}})
    redis.client.set("resque:pause-all-workers", "true")

    assert bridge.http.post("/v1/jobs", json={"queue": "images", "class": "Resize"}).status_code == 202
    holds_for(lambda: len(redis.queue("images")) == 1, 1)
    redis.client.set("resque:pause-all-workers", "false")
    webhook.wait_for(1)
