"""How many replicas of one primary to wait for, when Sentinel may promote any of them."""

import math
import time
from typing import Any

_COUNT_EVERY = 1.0
#: Longer than the pause between a process's beats.
_TRUSTED_FOR = 10.0


class Attendance:
    """In a planned failover the old primary stays up, and its other replicas go on confirming writes that
    the promoted one never gets. So a write waits for all that keep up, and one that drops out raises doubt.
    """

    def __init__(self) -> None:
        #: Counting only raises it. It falls once the Sentinels have said that no failover is the cause.
        self.expected = 0
        self._offset = 0
        self._count_at = -math.inf

    @property
    def is_stale(self) -> bool:
        return time.monotonic() >= self._count_at

    @property
    def is_blind(self) -> bool:
        """With no recent count to compare with, a replica that has just been promoted is not missed."""
        return time.monotonic() >= self._count_at + _TRUSTED_FOR

    def count(self, role: list[Any]) -> None:
        """Takes the reply to ROLE."""
        if role[0] != b"master":
            return
        _, offset, replicas = role
        keeping_up = sum(int(confirmed) >= min(self._offset, offset) for _, _, confirmed in replicas)
        self.expected = max(self.expected, keeping_up)
        self._offset, self._count_at = offset, time.monotonic() + _COUNT_EVERY
