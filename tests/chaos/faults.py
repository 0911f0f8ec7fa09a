"""The faults. Each counts only once it has struck."""

import itertools
import random
import signal
import threading
import time
from collections import Counter
from functools import partial

from tests.chaos.system import LEASE
from tests.store.proxy import Drop


class Faults:
    def __init__(self, system, ledger):
        self._system = system
        self._ledger = ledger
        self.stop = threading.Event()
        #: Series that run side by side, so that faults overlap: (mean pause in seconds, faults by name).
        self.series = [
            (3, {"bridges killed": self._kill, "bridges frozen past the lease": self._freeze}),
            (4, {"primaries killed": self._kill_primary, "planned failovers": self._fail_over}),
            (
                2,
                {
                    f"{kind} replies dropped": partial(self._drop, kind)
                    for kind in ("enqueue", "claim", "outcome")
                },
            ),
            (3, {"targets closed": self._close_target, "targets answering 503": self._overload_target}),
        ]
        self.counts = Counter({name: 0 for _, faults in self.series for name in faults})

    def run(self, pause, faults, seed):
        rng = random.Random(seed)
        order = rng.sample(list(faults), len(faults))
        for name in itertools.cycle(order):
            if self.stop.wait(pause * rng.uniform(0.5, 1.5)):
                return
            struck = faults[name](rng)
            self.counts[name] += struck

    def _wait(self, event):
        while not (event.wait(0.1) or self.stop.is_set()):
            pass

    def _signal_in_mid_attempt(self, number):
        """Signals the sender of the next delivery before it has its answer. Returns the fault, if any."""
        system, lock, struck, faults = self._system, threading.Lock(), threading.Event(), []

        def strike(attempt):
            with lock:
                if not struck.is_set() and attempt.sender in system.bridges:
                    faults.append(self._ledger.fault(sender=attempt.sender))
                    system.bridges[attempt.sender].process.send_signal(number)
                    struck.set()

        for target in system.targets:
            target.on_attempt = strike
        self._wait(struck)
        with lock:
            struck.set()
        return faults[0] if faults else None

    def _kill(self, rng):
        if fault := self._signal_in_mid_attempt(signal.SIGKILL):
            self._system.bridges.pop(fault.sender).process.wait()
            fault.ended = time.monotonic()
            self._system.add_bridge()
        return bool(fault)

    def _freeze(self, rng):
        if fault := self._signal_in_mid_attempt(signal.SIGSTOP):
            time.sleep(LEASE + rng.uniform(0.5, 2))
            self._system.bridges[fault.sender].process.send_signal(signal.SIGCONT)
            fault.ended = time.monotonic()
        return bool(fault)

    def _kill_primary(self, rng):
        redis = self._system.redis
        fault = self._ledger.fault()
        redis.primary.kill()
        # Nothing is sent without Redis, so only what was under way at this moment can be repeated.
        fault.ended = time.monotonic()
        redis.revive(redis.wait_for_new_primary())
        return True

    def _fail_over(self, rng):
        redis = self._system.redis
        fault = self._ledger.fault()
        redis.ask_for_failover(rng.choice(redis.sentinels))
        old = redis.wait_for_new_primary()
        fault.ended = time.monotonic()
        # As in a rolling restart.
        old.kill()
        redis.revive(old)
        return True

    def _drop(self, kind, rng):
        drop = Drop(kind)
        for proxy in self._system.proxies:
            proxy.drops = drop
        self._wait(drop.done)
        return drop.done.is_set()

    def _close_target(self, rng):
        target = rng.choice(self._system.targets)
        fault = self._ledger.fault(queue=target.queue)
        target.close()
        fault.ended = time.monotonic()
        time.sleep(rng.uniform(0.5, 2))
        target.open()
        return True

    def _overload_target(self, rng):
        target = rng.choice(self._system.targets)
        target.overloaded = True
        time.sleep(rng.uniform(0.5, 2))
        target.overloaded = False
        return True
