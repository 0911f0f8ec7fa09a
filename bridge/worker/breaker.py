"""Notices that a target is down, so that a backlog waits in its queue and keeps its attempts."""

import time

_JOBS_TO_OPEN = 5
_FIRST_GAP, _LONGEST_GAP = 0.25, 3.0
#: A probe that hangs, or is a long job, holds the next one back no longer than this.
_LONGEST_PROBE = 4.5


class Breaker:
    def __init__(self) -> None:
        self.is_open = False
        self.probes = 0
        #: The jobs that have met an outage since the last answer of another kind.
        self.failing: set[str] = set()
        self._gap = _FIRST_GAP
        self._next_probe = 0.0
        self._probed_at = 0.0

    def record(self, job_id: str, outage: bool) -> None:
        if not outage:
            if self.failing:
                self.failing.clear()
                self.is_open, self._gap = False, _FIRST_GAP
        elif not self.is_open:
            self.failing.add(job_id)
            if len(self.failing) >= _JOBS_TO_OPEN:
                self.is_open = True
                self._next_probe = time.monotonic() + self._gap

    def start_probe(self) -> None:
        self.probes += 1
        self._gap = min(2 * self._gap, _LONGEST_GAP)
        self._probed_at = time.monotonic()
        self._next_probe = self._probed_at + _LONGEST_PROBE

    def end_probe(self, number: int) -> None:
        """`number` is what `probes` was once it had started."""
        if number == self.probes:
            self._next_probe = self._probed_at + self._gap

    def until_probe(self) -> float:
        """Seconds until the next probe may go."""
        return max(0.0, self._next_probe - time.monotonic())
