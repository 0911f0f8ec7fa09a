"""The store against a model of plain lists and dicts, through any order of steps, lapses and lost replies."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from bridge.config.load import build_config
from bridge.errors import RedisUnavailableError
from bridge.job import Answer
from bridge.policy import Action, Outcome
from bridge.store.lease import Lane, Settlement, hand_back
from bridge.store.script import Script
from bridge.store.store import Store
from bridge.store.turns import Turns
from bridge.store.writer import CONFLICT, FULL, Run, Writer
from tests.store.jobs import entry
from tests.store.proxy import Drop

OWN = "resque:bridge:v1:"
HOUR = 3600
CONCURRENCY, MAX_LENGTH = 4, 6
PROMOTE = Script("promote")
OUTCOMES = {
    "succeed": Outcome(Action.DELETE, "succeeded"),
    "move": Outcome(Action.MOVE, "succeeded", queue="done"),
    "bury": Outcome(Action.BURY, "buried"),
    "retry": Outcome(Action.RETRY, "retrying", HOUR),
}
consumers = st.integers(0, 1)
# Few values, so that queues hold identical entries.
numbers = st.integers(0, 2)


@dataclass(eq=False)
class Held:
    """A job that has left its queue."""

    number: int
    #: "leased", "lapsed", "waiting" or "due".
    state: str = "leased"
    attempt: int = 1
    lapses: int = 0
    id: str | None = None
    #: The one lease that can change it, if anyone has that.
    lease: object = None


class Machine(RuleBasedStateMachine):
    def __init__(self, redis, proxy, monkeypatch):
        super().__init__()
        # Jobs that are due together go in the order of their ids, and a run must be repeatable.
        monkeypatch.setattr("bridge.names.id_prefix", map("turn{:04}-".format, itertools.count()).__next__)
        redis.client.flushall()
        self.redis, self.proxy = redis, proxy
        self.runner = asyncio.Runner()
        self.store = Store(build_config({"redis": proxy.url, "max_queue_length": MAX_LENGTH}, Path()))
        self.writer = Writer(self.store)
        self.turns = [Turns(self.store, Lane(["q"], CONCURRENCY, HOUR, "route")) for _ in range(2)]
        self.in_hand = [[], []]
        self.ids = (f"id{n:04}" for n in itertools.count())

        self.queue, self.delayed, self.held, self.moved, self.buried = [], [], [], [], []
        self.keys = {}
        self.processed = 0

    def teardown(self):
        for turns in self.turns:
            turns.close()
        self.runner.run(self.store.__aexit__())
        self.runner.close()

    def write(self, runs, numbers, atomic, lose_reply):
        async def send():
            return await self.writer.write(runs, [entry(n) for n in numbers], atomic)

        with self.losing("enqueue", lose_reply):
            return self.runner.run(send())

    def turn(self, consumer, want=0, **options):
        # No consumer registers, so each may take all of the route's places.
        return self.runner.run(self.turns[consumer].turn(want, self.in_hand[consumer], 1 << 20, **options))

    @contextlib.contextmanager
    def losing(self, kind, lose):
        drop = Drop(kind)
        self.proxy.drops = drop if lose else lambda *_: False
        yield
        assert drop.done.is_set() == lose

    def in_state(self, *states):
        return [job for job in self.held if job.state in states]

    def backlog(self):
        return len(self.queue) + len(self.in_state("waiting", "due"))

    def make_due(self, name):
        """An hour passes, for one kind of deadline."""
        self.redis.client.zunionstore(OWN + name, {OWN + name: 0})

    @rule(batch=st.lists(numbers, min_size=1, max_size=4), atomic=st.booleans(), lose_reply=st.booleans())
    def enqueue(self, batch, atomic, lose_reply):
        room = max(0, MAX_LENGTH - self.backlog())
        verdicts = self.write([Run("q", len(batch))], batch, atomic, lose_reply)
        assert verdicts == dict.fromkeys(range(room, len(batch)), FULL)
        self.queue += [] if atomic and verdicts else batch[:room]

    @rule(number=numbers, key=st.sampled_from("abcdef"), delay=st.booleans(), lose_reply=st.booleans())
    def enqueue_with_a_key(self, number, key, delay, lose_reply):
        job_id, later = next(self.ids), HOUR * 1000 if delay else None
        run = Run("q", id=job_id, owner="", delay=later, key=key, digest=str(number), window=HOUR * 1000)
        verdicts = self.write([run], [number], False, lose_reply)
        if key in self.keys:
            first, first_id = self.keys[key]
            assert verdicts == {0: first_id if first == number else CONFLICT}
        elif self.backlog() + delay * len(self.delayed) >= MAX_LENGTH:
            assert verdicts == {0: FULL}
        else:
            assert verdicts == {}
            self.keys[key] = number, job_id
            (self.delayed if delay else self.queue).append(number)

    @rule(due=st.booleans())
    def promote(self, due):
        if due:
            self.make_due("due:q")
            self.make_due("schedule")
            self.queue, self.delayed = self.queue + self.delayed, []
        self.runner.run(self.store.run(PROMOTE, {"jobs": 100, "bytes": 1 << 20}))

    @rule(consumer=consumers, want=st.integers(1, 5))
    def claim(self, consumer, want):
        want = min(want, CONCURRENCY - len(self.in_hand[consumer]))
        client, waiting = self.redis.client, OWN + "waiting:q"
        for key in client.zrangebyscore(waiting, 0, (time.time() + HOUR / 2) * 1000):
            client.zadd(waiting, {key: 0})
        lapsed, due, new = self.claimable(want)
        leases = self.turn(consumer, want).leases
        assert len(leases) == lapsed + due + new
        for position, lease in enumerate(leases):
            if position < lapsed + due:
                state = "lapsed" if position < lapsed else "due"
                job = self.take_again(self.find(lease, state))
                assert lease.note == ("lapsed" if state == "lapsed" else None)
            else:
                job = self.take_new()
                assert lease.job.id not in {other.id for other in self.held}
            assert (lease.job.payload, lease.job.attempt) == (entry(job.number), job.attempt)
            assert lease.lapses == job.lapses
            job.id, job.lease = lease.job.id, lease
        self.in_hand[consumer] += leases

    def claimable(self, want):
        """How many jobs a turn takes: lapsed ones, which have their places, then retries, then new ones."""
        lapsed = min(want, len(self.in_state("lapsed")))
        free = min(want - lapsed, CONCURRENCY - len(self.in_state("leased", "lapsed")))
        due = min(free, len(self.in_state("due")))
        return lapsed, due, min(free - due, len(self.queue))

    def find(self, lease, state):
        jobs = self.in_state(state)
        known = [job for job in jobs if job.id == lease.job.id]
        return (known or [job for job in jobs if not job.id and entry(job.number) == lease.job.payload])[0]

    def take_again(self, job):
        job.lapses += job.state == "lapsed"
        job.state, job.attempt = "leased", job.attempt + 1
        return job

    def take_new(self):
        self.held.append(Held(self.queue.pop(0)))
        return self.held[-1]

    @precondition(lambda self: self.claimable(1) == (0, 0, 1) and len(self.in_hand[0]) < CONCURRENCY)
    @rule()
    def claim_and_lose_the_reply(self):
        with self.losing("claim", True), pytest.raises(RedisUnavailableError):
            self.turn(0, 1)
        self.turn(0)
        job = self.take_new()
        job.state, job.attempt = "due", 0

    @precondition(lambda self: any(self.in_hand))
    @rule(data=st.data(), how=st.sampled_from([*OUTCOMES, "hand back"]), lose_reply=st.booleans())
    def settle(self, data, how, lose_reply):
        consumer = data.draw(st.sampled_from([n for n, leases in enumerate(self.in_hand) if leases]))
        leases = self.in_hand[consumer]
        lease = leases.pop(data.draw(st.integers(0, len(leases) - 1)))
        outcome = OUTCOMES.get(how)
        self.turns[consumer].outbox.append(
            Settlement(lease, outcome, Answer(None)) if outcome else hand_back(lease)
        )
        if lose_reply:
            with self.losing("outcome", True), pytest.raises(RedisUnavailableError):
                self.turn(consumer)
        turn = self.turn(consumer)

        job = next((job for job in self.held if job.lease is lease), None)
        assert lose_reply or len(turn.lost) + turn.late == (job is None)
        if job is None:
            return
        job.lease = None
        if how == "retry":
            job.state = "waiting"
        elif how == "hand back":
            job.state, job.attempt = "due", job.attempt - 1
        else:
            self.held.remove(job)
            self.processed += 1
            {"succeed": [], "move": self.moved, "bury": self.buried}[how].append(job.number)

    @precondition(lambda self: self.in_state("leased"))
    @rule()
    def leases_run_out(self):
        self.make_due("leased:q")
        for job in self.in_state("leased"):
            job.state = "lapsed"

    @precondition(lambda self: self.in_state("waiting"))
    @rule()
    def retries_fall_due(self):
        self.make_due("waiting:q")
        for job in self.in_state("waiting"):
            job.state = "due"

    @precondition(lambda self: any(self.in_hand))
    @rule(consumer=consumers)
    def renew(self, consumer):
        self.turn(consumer, renew=True, leaving=True)
        for job in self.in_state("lapsed"):
            if any(job.lease is lease for lease in self.in_hand[consumer]):
                job.state = "leased"

    @invariant()
    def redis_holds_what_the_model_does(self):
        redis, client = self.redis, self.redis.client
        assert redis.queue("q") == list(map(entry, self.queue))
        assert redis.queue("done") == list(map(entry, self.moved))
        assert [failed["payload"]["args"][0] for failed in redis.failed()] == self.buried
        assert Counter(client.hvals(f"{OWN}held:q")) == Counter(entry(job.number) for job in self.held)
        assert client.zcard(f"{OWN}leased:q") == len(self.in_state("leased", "lapsed")) <= CONCURRENCY
        assert client.hlen(f"{OWN}delayed") == len(self.delayed)
        stats = client.mget("resque:stat:processed", "resque:stat:failed")
        assert [int(stat or 0) for stat in stats] == [self.processed, len(self.buried)]
        assert not redis.leaked_keys()


def test_the_store_behaves_like_the_model(redis, proxy, monkeypatch):
    monkeypatch.setattr("bridge.store.writer._PAUSE", 0.001)
    run_state_machine_as_test(
        lambda: Machine(redis, proxy, monkeypatch), settings=settings(max_examples=60, stateful_step_count=50)
    )
