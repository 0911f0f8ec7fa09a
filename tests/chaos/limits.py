"""Measures the service's peak memory and its longest Redis script at scale, and fails past a limit."""

import argparse
import contextlib
import json
import signal
import sys
import tempfile
import time
from itertools import batched
from pathlib import Path

import grpc

from tests.chaos.sink import Sink
from tests.harness.redis_server import RedisServer
from tests.harness.service import Bridge
from tests.harness.workers import GrpcWorker

_SCRIPT_MS = 50
_LOGGED_FROM_MS = 1
_STALLED_AFTER = 60


def backlog(redis, serve, jobs):
    sink = Sink()
    for serials in batched(range(jobs), 10_000, strict=False):
        redis.push("work", *(b'{"class":"Mail","args":[%d,"welcome"]}' % serial for serial in serials))
    bridge = serve(target=sink.url, concurrency=64)
    _wait_for_outcomes(redis, jobs)
    assert sink.answers == {200: jobs}, sink.answers
    return bridge


def delayed(redis, serve, jobs):
    sink = Sink()
    bridge = serve(target=sink.url, concurrency=64)
    for serials in batched(range(jobs), 1000, strict=False):
        batch = [{"queue": "work", "class": "Mail", "args": [n, "welcome"], "delay": "1d"} for n in serials]
        bridge.http.post("/v1/jobs/batch", json={"jobs": batch}).raise_for_status()
    # How long submitting takes cannot be known beforehand, so the jobs' time is brought forward instead.
    due = "resque:bridge:v1:due:work"
    with _frozen(bridge):
        assert redis.client.zunionstore(due, {due: 0}) == jobs
        redis.client.zadd("resque:bridge:v1:schedule", {"work": 0})
    _wait_for_outcomes(redis, jobs)
    assert sink.answers == {200: jobs}, sink.answers
    return bridge


def large(redis, serve, jobs):
    return _bury_large_jobs(redis, serve, jobs, Sink(statuses=(500, 422), delay=0.5).url)


def large_by_grpc(redis, serve, jobs):
    with contextlib.closing(GrpcWorker()) as worker:
        codes = grpc.StatusCode.INTERNAL, grpc.StatusCode.INVALID_ARGUMENT

        def answer(delivery):
            worker.deliveries.clear()
            time.sleep(0.5)
            return codes[delivery.attempt > 1]

        worker.answer = answer
        return _bury_large_jobs(redis, serve, jobs, worker.url)


def _bury_large_jobs(redis, serve, jobs, target):
    """Each job is retried and then buried, which moves far more bytes than a success."""
    entry = json.dumps({"class": "Big", "args": ["x" * 1_000_000]})
    for _ in range(jobs):
        redis.push("work", entry)
    bridge = serve(target=target, concurrency=2000)
    _wait_for_outcomes(redis, jobs)
    assert redis.client.llen("resque:failed") == jobs
    return bridge


#: What each case is, how many jobs it has, and its limit in MB.
_CASES = {
    "backlog": (backlog, 1_000_000, 150),
    "delayed": (delayed, 1_000_000, 150),
    "large": (large, 2500, 500),
    "large-grpc": (large_by_grpc, 2500, 500),
}


@contextlib.contextmanager
def _frozen(bridge):
    bridge.process.send_signal(signal.SIGSTOP)
    yield
    bridge.process.send_signal(signal.SIGCONT)


def _wait_for_outcomes(redis, jobs):
    stored, deadline = -1, 0.0
    while stored < jobs:
        before, stored = stored, int(redis.client.get("resque:stat:processed") or 0)
        if stored > before:
            deadline = time.monotonic() + _STALLED_AFTER
        assert time.monotonic() < deadline, f"stalled at {stored:,} of {jobs:,} jobs"
        time.sleep(0.2)


def _measure(case, jobs):
    """Returns the peak in MB, and the scripts' times in ms from the longest down."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as exits:
        slowlog = ("--slowlog-log-slower-than", str(_LOGGED_FROM_MS * 1000), "--slowlog-max-len", "1000000")
        redis = RedisServer(Path(name), *slowlog, socket_timeout=60)
        exits.callback(redis.kill)

        def serve(**route):
            bridge = Bridge(name, {"redis": redis.url, "anonymous": True, "routes": {"work": route}})
            exits.callback(bridge.close)
            return bridge

        peak = case(redis, serve, jobs).resident_mb("VmHWM")
        slow = [entry for entry in redis.client.slowlog_get(-1) if entry["command"].startswith(b"EVAL")]
        return peak, sorted((entry["duration"] / 1000 for entry in slow), reverse=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.limits", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(_CASES), help="all, if none is named")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of jobs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = False
    for name in options.cases or _CASES:
        case, jobs, most_mb = _CASES[name]
        jobs, began = max(1, round(jobs * options.scale)), time.monotonic()
        peak, scripts = _measure(case, jobs)
        over = sum(ms > _SCRIPT_MS for ms in scripts)
        longest = f"{scripts[0]:.1f}" if scripts else f"under {_LOGGED_FROM_MS}"
        passed = peak < most_mb and not over
        failed |= not passed
        print(
            f"{name}: {jobs:,} jobs in {time.monotonic() - began:.0f} s;",
            f"peak {peak:.0f} MB (limit {most_mb});",
            f"longest script {longest} ms ({over} over {_SCRIPT_MS}):",
            "ok" if passed else "FAILED",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
