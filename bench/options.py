"""What each option and each unusual input costs, beside the plain case."""

import json

from bench import delivering, submitting
from bench.rig import HERE
from bench.submitting import ARGS, JOB
from tests.harness.ports import free_port

_SCHEMA = {
    "type": "array",
    "prefixItems": [
        {"type": "integer", "minimum": 1},
        {"type": "string", "format": "email"},
        {"type": "object", "required": ["locale"], "properties": {"seats": {"type": "integer"}}},
    ],
    "items": False,
}


def _sized(size, words="Crème brûlée, "):
    """Arguments of about `size` bytes: records, as real ones would be, not one long string."""
    record = ARGS[2] | {"note": words * 12}
    return [[record] * (size // len(json.dumps(record)))]


def submitting_cases(rig, batch):
    """The first is the plain case."""

    def run(job=None, token=None, **config):
        return lambda: submitting.by_http(rig, rig.bridge(**config), JOB | (job or {}), batch, token)

    def routed(job=None):
        # With no worker running, a job stays where it is counted.
        routes = delivering.route(rig.webhook)
        return lambda: submitting.by_http(
            rig, rig.bridge(role="gateway", routes=routes), JOB | (job or {}), batch
        )

    token = {"token": "benchmark", "queues": ["m*"], "classes": ["Mail::*"]}
    cases = {
        "Plain": run(),
        "With a token": run(token="benchmark", tokens={"app": token}),
        "JSON Schema": run(classes={JOB["class"]: {"schema": _SCHEMA}}),
        "Idempotency keys": run({"idempotency_key": "order-@N@"}),
        "Delayed": run({"delay": "1h"}),
        "Routed": routed(),
        "Tracked": routed({"track": True}),
        "Active Job": run({"kwargs": {"urgent": True}}, classes={JOB["class"]: {"active_job": True}}),
        "1,000 queues": run({"queue": "mail-@Q@"}),
    }
    if batch:
        return cases | {"Batches of 1,000": lambda: submitting.by_http(rig, rig.bridge(), JOB, 1000)}
    return cases | {
        "Jobs of 10 KB": run({"args": _sized(10_000)}),
        "Jobs of 100 KB": run({"args": _sized(100_000)}),
        "Jobs of 1 MB": run({"args": _sized(1_000_000)}),
        "Jobs of 1 MB, with no escapes": run({"args": _sized(1_000_000, "Creme brulee, ")}),
        "Metrics taken out": run(module="bench.uncounted"),
    }


def delivering_cases(rig):
    """The first is the plain case."""

    def run(path="/", entry=delivering.ENTRY, most=60_000, target=None, module="bridge", **route):
        def once():
            queues = route.get("queues", [delivering.QUEUE])
            delivering.backlog(rig, most, entry, queues)
            routes = delivering.route(target or rig.webhook + path, **route)
            return delivering.drain(rig, rig.bridge(module, routes=routes), queues[-1])

        return once

    def sized(size, most):
        return run(entry=json.dumps({"class": JOB["class"], "args": _sized(size)}), most=most)

    def slow():
        port = free_port()
        with rig.helper(["node", HERE / "slow_target.mjs", port, 200]) as target:
            target.wait_for_port(port)
            return run(target=f"http://127.0.0.1:{port}/", concurrency=2000)()

    def tracked():
        rig.redis.client.flushall()
        routes = delivering.route(rig.webhook)
        rig.write_config(routes=routes)
        count = int(35_000 * (rig.warm_up + rig.seconds))
        (rig.folder / "jobs.jsonl").write_text((json.dumps(JOB | {"track": True}) + "\n") * count)
        rig.command("enqueue", "--file", "jobs.jsonl")
        return delivering.drain(rig, rig.bridge(routes=routes))

    return {
        "Plain": run(),
        "Tracked": tracked,
        "`retry = false`": run(retry=False),
        "1,000 queues": run(queues=[f"mail-{n}" for n in range(1000)]),
        "Every second job fails once": run("/flaky", backoff={"first": "10ms"}),
        "A 200 ms target, concurrency 2,000": slow,
        "Jobs of 10 KB": sized(10_000, 20_000),
        "Jobs of 100 KB": sized(100_000, 4000),
        "Jobs of 1 MB": sized(1_000_000, 400),
        "Metrics taken out": run(module="bench.uncounted"),
    }
