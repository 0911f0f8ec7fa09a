"""Measures how long a bulk retry of 100,000 holds Redis: python -m tests.admin.measure_bulk"""

import tempfile
import time
from itertools import batched
from pathlib import Path

from tests.admin.rig import add_failures, bulk, failure, running

ENTRIES = 100_000


def measure(rig, lines, request):
    client = rig.clean().redis.client
    backtrace = ["/app/vendor/bundle/gems/resque-3.0.0/lib/resque/job.rb:168:in `perform'"] * lines
    entries = (
        failure(n, "AB"[n % 2], backtrace=backtrace, error="older" if n < ENTRIES // 2 else "newer")
        for n in range(ENTRIES)
    )
    for some in batched(entries, 1000, strict=True):
        add_failures(rig.redis, *some)
    size = len(client.lindex("resque:failed", 0))
    client.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 1_000_000)
    client.slowlog_reset()
    began = time.monotonic()
    done = bulk(rig.bridge, "retry", **request)["done"]
    seconds = time.monotonic() - began
    assert done == client.llen("resque:queue:mail") == ENTRIES - client.llen("resque:failed")
    longest = max((entry["duration"] for entry in client.slowlog_get(-1)), default=1000) / 1000
    print(f"{size:,}-byte entries, {request}: {done:,} in {seconds:.1f} s; longest script {longest:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as rig:
        for lines in (1, 60):
            for request in ({"all": True}, {"class": "B"}, {"error": "newer"}):
                measure(rig, lines, request)
