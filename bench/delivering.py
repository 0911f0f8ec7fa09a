"""Runs in which a backlog goes out. Jobs are counted in Redis, by Resque's `stat:processed`."""

import json
import socket
import statistics
import time

import hiredis

from bench.rig import HERE, IN_FLIGHT
from bench.submitting import ARGS, JOB

SECRET = "whsec_YmVuY2htYXJrcy1uZWVkLW5vLXJlYWwtc2VjcmV0"
QUEUE = JOB["queue"]
ENTRY = json.dumps({"class": JOB["class"], "args": ARGS}, separators=(",", ":"))


def route(target, **more):
    return {QUEUE: {"target": target, "secret": SECRET, "concurrency": IN_FLIGHT, **more}}


def peer(rig, target):
    script = HERE / "peer/forwarder.mjs"
    return rig.service(["node", script, rig.redis.url, target, QUEUE, JOB["class"], SECRET, IN_FLIGHT])


def backlog(rig, jobs_per_second=60_000, entry=ENTRY, queues=(QUEUE,)):
    """More jobs than a run can take."""
    client = rig.redis.client
    client.flushall()
    each = int(jobs_per_second * (rig.warm_up + rig.seconds + 1) / len(queues))
    for queue in queues:
        client.eval(
            "for _ = 1, ARGV[1] do redis.call('RPUSH', KEYS[1], ARGV[2]) end",
            1,
            f"resque:queue:{queue}",
            each,
            entry,
        )


def drain(rig, service, last_queue=QUEUE):
    client = rig.redis.client
    with service as process:
        sample = rig.measure(process, lambda: int(client.get("resque:stat:processed") or 0))
    assert client.llen(f"resque:queue:{last_queue}"), "the backlog ran out"
    assert not client.get("resque:stat:failed"), "some jobs failed"
    return sample


def pick_up_times(rig, jobs=500):
    """Milliseconds from RPUSH on an idle queue until the target has the request: the median and p99."""
    rig.redis.client.flushall()
    push = hiredis.pack_command(("RPUSH", f"resque:queue:{QUEUE}", ENTRY))
    times = []
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(("127.0.0.1", rig.redis.port)) as redis,
        rig.bridge(routes=route(f"http://127.0.0.1:{server.getsockname()[1]}/")),
    ):
        server.settimeout(30)
        target = None
        for _ in range(jobs + 1):
            time.sleep(0.01)
            began = time.perf_counter()
            redis.sendall(push)
            target = target or server.accept()[0]
            target.settimeout(30)
            request = b""
            while not request.endswith(ENTRY.encode()):
                request += target.recv(65536)
            times.append((time.perf_counter() - began) * 1000)
            target.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            redis.recv(64)
        target.close()
    # The first one waited for start-up.
    cuts = statistics.quantiles(times[1:], n=100)
    return cuts[49], cuts[98]


def idle_percent(rig, routes=50, seconds=15):
    rig.redis.client.flushall()
    with rig.bridge(routes={f"route{n}": {"target": rig.webhook} for n in range(routes)}) as process:
        time.sleep(3)
        before = process.cpu_seconds()
        time.sleep(seconds)
        return (process.cpu_seconds() - before) / seconds * 100
