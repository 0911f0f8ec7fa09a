"""This process's counts. They are plain numbers, so counting costs little; admin/metrics.py exports them."""

from bisect import bisect_left
from collections import defaultdict

#: Callers choose queue names, so only this many beyond the configured ones get a label of their own.
MAX_OTHER_QUEUES = 100
OTHER = "(other)"
ATTEMPT_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0)


class RouteTally:
    def __init__(self) -> None:
        self.outcomes: defaultdict[str, int] = defaultdict(int)
        #: Attempts per bucket of ATTEMPT_BUCKETS (not cumulative); the last is for longer ones.
        self.buckets = [0] * (len(ATTEMPT_BUCKETS) + 1)
        self.seconds = 0.0
        self.lapses = 0

    def time_attempt(self, seconds: float) -> None:
        self.buckets[bisect_left(ATTEMPT_BUCKETS, seconds)] += 1
        self.seconds += seconds


class Tally:
    def __init__(self) -> None:
        #: By queue label.
        self.accepted: defaultdict[str, int] = defaultdict(int)
        #: By HTTP status.
        self.refused: defaultdict[int, int] = defaultdict(int)
        self.routes: defaultdict[str, RouteTally] = defaultdict(RouteTally)
        self.redis_errors = 0
        self.configured_queues: frozenset[str] = frozenset()
        self._other_queues: set[str] = set()

    def queue_label(self, queue: str) -> str:
        if queue in self.configured_queues or queue in self._other_queues:
            return queue
        if len(self._other_queues) < MAX_OTHER_QUEUES:
            self._other_queues.add(queue)
            return queue
        return OTHER
