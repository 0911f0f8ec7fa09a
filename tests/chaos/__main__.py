"""Sends jobs through three bridges while everything around them fails, then audits the ledger."""

import argparse
import random
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.chaos.faults import Faults
from tests.chaos.ledger import Ledger
from tests.chaos.producers import produce
from tests.chaos.system import System

_PRODUCERS = 8
_JOBS_PER_SECOND = 700
#: Long enough for every kind of fault.
_LEAST_SECONDS = 30
#: Longer than a lease, a breaker's pause and a dead worker's time in Resque's list.
_STALLED_AFTER = 25
_RESQUE_KEYS = {b"queues", b"queue:plain", b"queue:finished", b"failed", b"stat:processed", b"stat:failed"}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for jobs and faults")
    options = parser.parse_args()
    if options.jobs < 1000:
        parser.error("--jobs must be 1000 or more, or faults find nothing in flight")
    print(f"{options.jobs:,} jobs, seed {options.seed}", flush=True)
    # Proxies, targets and producers are threads of this process, and must not hold each other up.
    sys.setswitchinterval(0.001)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began, ledger = time.monotonic(), Ledger()
    with tempfile.TemporaryDirectory() as folder, System(Path(folder), ledger) as system:
        system.start()
        faults = _load(system, ledger, options.jobs, options.seed)
        _drain(system)
        unclean = sum(bridge.stop() != 0 for bridge in system.bridges.values())
        figures, violations = ledger.audit(system.redis.primary)
        left = _keys_left(system.redis.primary.client)
        crashed = [bridge.log_text for bridge in system.all_bridges if "Traceback" in bridge.log_text]
    violations |= {
        "keys left": len(left),
        "crashes and unclean exits": len(crashed) + unclean,
        "kinds of fault that never struck": list(faults.values()).count(0),
    }
    for title, counts in {"Faults": faults, "Ledger": figures, "Must be 0": violations}.items():
        print(f"\n{title}", *(f"  {name:36}{count:>9,}" for name, count in counts.items()), sep="\n")
    for line in (*sorted(left)[:20], *(log[log.index("Traceback") :][:2000] for log in crashed)):
        print(line)
    failed = any(violations.values())
    print(f"\n{'FAILED' if failed else 'Passed'} in {time.monotonic() - began:.0f} s")
    return int(failed)


def _load(system, ledger, jobs, seed):
    """Returns how many faults of each kind struck."""
    faults = Faults(system, ledger)
    seconds = max(_LEAST_SECONDS, jobs / _JOBS_PER_SECOND)
    with ThreadPoolExecutor(_PRODUCERS + len(faults.series)) as pool:
        striking = [
            pool.submit(faults.run, *each, f"{seed} fault {n}") for n, each in enumerate(faults.series)
        ]
        producing = [
            pool.submit(
                produce, system, ledger, range(n, jobs, _PRODUCERS), seconds, f"{seed} jobs {n}", faults.stop
            )
            for n in range(_PRODUCERS)
        ]
        try:
            for future in producing:
                future.result()
        finally:
            faults.stop.set()
        for future in striking:
            future.result()
    return faults.counts


def _drain(system):
    """Until no job waits and dead bridges have left Resque's workers, or until nothing moves any more."""
    client = system.redis.primary.client
    queues = [target.queue for target in system.targets]
    places = [f"resque:{kind}:{queue}" for kind in ("queue", "bridge:v1:held") for queue in queues]
    progress, deadline = None, 0.0
    while client.exists("resque:bridge:v1:delayed", *places) or client.scard("resque:workers") > 3 * len(
        queues
    ):
        if progress != (progress := client.get("resque:stat:processed") or 0):
            deadline = time.monotonic() + _STALLED_AFTER
        elif time.monotonic() > deadline:
            return
        time.sleep(0.2)


def _keys_left(client):
    """Keys that will never expire, other than the outcomes."""
    keys = list(client.scan_iter(count=10_000))
    lives = client.pipeline(transaction=False)
    for key in keys:
        lives.pttl(key)
    lasting = [key for key, life in zip(keys, lives.execute(), strict=True) if life == -1]
    return [key.decode() for key in lasting if key.removeprefix(b"resque:") not in _RESQUE_KEYS]


sys.exit(main())
