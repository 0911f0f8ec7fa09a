"""What producers and targets saw, kept outside the bridge, and the audit of it against Redis."""

import json
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

#: An attempt is in flight from its claim until its outcome is stored, but the ledger sees only the part
#: at the target. This many seconds on each side stand for the rest.
UNSEEN = 1.0


@dataclass(slots=True)
class Attempt:
    id: str
    queue: str
    #: The name of the process that sent it.
    sender: str
    status: int
    arrived: float
    answered: float = math.inf


@dataclass
class Fault:
    """A time in which attempts may lose their outcome: those of one sender or queue, or else all."""

    began: float
    ended: float = math.inf
    sender: str | None = None
    queue: str | None = None

    def touches(self, attempt):
        return (
            attempt.arrived - UNSEEN <= self.ended
            and self.began <= attempt.answered + UNSEEN
            and self.sender in (None, attempt.sender)
            and self.queue in (None, attempt.queue)
        )


class Ledger:
    """Jobs go by their serial number, which is their first argument."""

    def __init__(self):
        #: The queue of each job that was submitted.
        self.submitted = {}
        #: The receipt's id of each job that was acknowledged.
        self.acknowledged = {}
        self.attempts = defaultdict(list)
        self.faults = []

    def fault(self, **scope):
        self.faults.append(fault := Fault(time.monotonic(), **scope))
        return fault

    def in_flight_at_a_fault(self, attempt):
        return any(fault.touches(attempt) for fault in self.faults)

    def audit(self, redis):
        """Returns figures, and violations: counts that must be zero."""
        plain = Counter(map(_serial, map(json.loads, redis.queue("plain"))))
        moved = Counter(map(_serial, map(json.loads, redis.queue("finished"))))
        failed = redis.failed()
        buried = Counter(_serial(entry["payload"]) for entry in failed)
        lost = twice = several = wrong = deleted = repeats = unexplained = 0
        for serial, queue in self.submitted.items():
            attempts = self.attempts.get(serial, [])
            statuses = {attempt.status for attempt in attempts}
            # A deleted job leaves only a count, which is checked below.
            gone = queue == "deleting" and 200 in statuses and not buried[serial]
            deleted += gone
            outcomes = moved[serial] + buried[serial] + gone
            ids = {attempt.id for attempt in attempts} | {self.acknowledged.get(serial)}
            lost += bool(serial in self.acknowledged or attempts) and not (outcomes or plain[serial])
            twice += len(ids - {None}) > 1 or plain[serial] > 1
            several += outcomes > 1
            wrong += bool(moved[serial] and 200 not in statuses)
            wrong += bool(buried[serial] and 422 not in statuses)
            for first, second in pairwise(attempts):
                if first.status < 500:
                    repeats += 1
                    unexplained += not (self.in_flight_at_a_fault(first) or self.in_flight_at_a_fault(second))
        stored = int(redis.client.get("resque:stat:processed") or 0)
        every_attempt = [attempt for attempts in self.attempts.values() for attempt in attempts]
        figures = {
            "jobs submitted": len(self.submitted),
            "jobs acknowledged": len(self.acknowledged),
            "on the plain queue": plain.total(),
            "finished and moved": moved.total(),
            "finished and deleted": deleted,
            "buried": buried.total(),
            "deliveries": len(every_attempt),
            "deliveries near a fault": sum(map(self.in_flight_at_a_fault, every_attempt)),
            "repeat deliveries": repeats,
        }
        violations = {
            "acknowledged jobs lost": lost,
            "jobs enqueued twice": twice,
            "jobs with several outcomes": several,
            "outcomes that no answer explains": wrong,
            "outcomes miscounted by Redis": abs(stored - moved.total() - buried.total() - deleted),
            "repeats away from any fault": unexplained,
        }
        return figures, violations


def _serial(job):
    return job["args"][0]
