"""Processor, as a Python program uses it."""

import asyncio
import contextlib
import contextvars
import logging
import re
import subprocess
import sys
import threading
import time

import pytest

from bridge import (
    AttemptError,
    Backoff,
    MoveTo,
    Policy,
    Processor,
    RedisUnavailableError,
    Result,
    UnexpectedResultError,
)
from tests.harness.ports import free_port
from tests.harness.service import run_command, to_toml
from tests.harness.waiting import until, until_async
from tests.worker.stage import ABORT, ROOT, entry, examples

AT_ONCE = Backoff(0, 0)


def succeed(job):
    return None


def raising(error):
    def callback(job):
        raise error

    return callback


def as_async(callback):
    async def wrapper(job):
        await asyncio.sleep(0)
        return callback(job)

    return wrapper


def as_async_object(callback):
    class Handler:
        async def __call__(self, job):
            return callback(job)

    return Handler()


styles = pytest.mark.parametrize(
    "style", [lambda f: f, as_async, as_async_object], ids=["sync", "async", "object"]
)


@contextlib.asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


def processed(redis):
    return int(redis.client.get("resque:stat:processed") or 0)


class Recorder(Processor):
    """Notes each hook, and how many final outcomes Redis had by then."""

    def __init__(self, redis, **options):
        super().__init__(redis.url, reraise=False, **options)
        self.calls = []
        self.note = lambda *call: self.calls.append((*call, processed(redis)))

    def on_no_job_available(self, queues):
        self.note("none", list(queues))

    async def on_job_available(self, job):
        self.note("available", job.attempt)

    def on_successful_job(self, job):
        self.note("success")

    async def on_expired_job(self, job):
        self.note("expired")

    def on_job_requeue(self, job, error, delay):
        self.note("requeue", type(error), delay)

    async def on_failed_job(self, job, error):
        self.note("failed", type(error))


def test_making_one_has_no_side_effects(redis):
    before = redis.client.info("stats")["total_connections_received"], threading.active_count()
    processor = Processor(redis.url)
    assert (redis.client.info("stats")["total_connections_received"], threading.active_count()) == before
    with pytest.raises(RuntimeError, match="async with"):
        asyncio.run(processor.process_next_job("jobs", succeed))


@styles
async def test_process_next_job_handles_one_job_from_the_first_queue_that_has_one(redis, style):
    redis.push("low", entry("low"))
    redis.push("high", b'{"class":"Big","args":[9007199254740993,1.0,{"b":1,"a":[]}]}', entry("second"))
    seen = []
    async with Processor(redis.url) as processor:
        job = await processor.process_next_job(["high", "low"], style(seen.append))

    assert seen == [job]
    assert (job.queue, job.class_name, job.attempt) == ("high", "Big", 1)
    assert repr(job.args) == "[9007199254740993, 1.0, {'b': 1, 'a': []}]"
    assert (redis.queue("high"), redis.queue("low"), processed(redis)) == (
        [entry("second")],
        [entry("low")],
        1,
    )


async def test_process_next_job_waits_for_a_job_until_its_timeout(redis):
    async with Processor(redis.url) as processor:
        assert await processor.process_next_job("jobs", succeed, timeout=0) is None
        began = time.monotonic()
        assert await processor.process_next_job("jobs", succeed, timeout="200ms") is None
        assert time.monotonic() - began >= 0.2
        asyncio.get_running_loop().call_later(0.1, redis.push, "jobs", entry(1))
        assert (await processor.process_next_job("jobs", succeed, timeout=60)).args == [1]


@styles
async def test_an_exception_is_raised_again_after_its_outcome_is_stored(redis, style):
    redis.push("jobs", entry())
    async with Processor(redis.url, policy=Policy(backoff=AT_ONCE)) as processor:
        with pytest.raises(RuntimeError, match="later"):
            await processor.process_next_job("jobs", style(raising(RuntimeError("later"))))
        assert not redis.failed()
        with pytest.raises(KeyError) as caught:
            await processor.process_next_job("jobs", style(raising(error := KeyError("user"))))
        (failure,) = redis.failed()

    assert caught.value is error
    assert (failure["exception"], failure["error"]) == ("KeyError", "'user'")
    assert re.fullmatch(r".*test_processor.py:\d+:in `callback'", failure["backtrace"][0])


@pytest.mark.parametrize("value", [True, False, 0, "success", Result.PENDING])
async def test_any_other_value_is_unexpected(redis, value):
    redis.push("jobs", entry())
    async with Processor(redis.url) as processor:
        with pytest.raises(UnexpectedResultError):
            await processor.process_next_job("jobs", lambda job: value)
    assert redis.failed()[0]["exception"] == "Bridge::UnexpectedResult"


async def test_without_reraise_even_odd_exceptions_only_bury_the_job(redis):
    class Unprintable(Exception):
        def __str__(self):
            raise TypeError

    errors = [
        ValueError("\ud800"),
        Unprintable(),
        asyncio.CancelledError(),
        ExceptionGroup("both", [OSError()]),
    ]
    async with Processor(
        redis.url, reraise=False, logger=logging.Logger("quiet", logging.CRITICAL)
    ) as processor:
        for error in errors:
            redis.push("jobs", entry())
            assert await processor.process_next_job("jobs", as_async(raising(error)))
    assert [failure["exception"] for failure in redis.failed()] == [type(error).__name__ for error in errors]


async def test_each_hook_is_called_just_before_its_step(redis):
    redis.push("jobs", entry(), entry(expires_at=1), entry(), entry())
    callbacks = [succeed, succeed, raising(RuntimeError()), lambda job: Result.FAILED, lambda job: 1, succeed]
    async with Recorder(redis, policy=Policy(max_attempts=2, backoff=AT_ONCE)) as processor:
        for callback in callbacks:
            await processor.process_next_job("jobs", callback, timeout=0)

    assert processor.calls == [
        *(("available", 1, 0), ("success", 0)),
        ("expired", 1),
        *(("available", 1, 2), ("requeue", RuntimeError, 0, 2)),
        *(("available", 2, 2), ("failed", AttemptError, 2)),
        *(("available", 1, 3), ("failed", UnexpectedResultError, 3)),
        ("none", ["jobs"], 4),
    ]


async def test_run_says_once_each_time_that_it_goes_idle(redis):
    async with Recorder(redis, lease=0.3) as processor, running(processor.run("jobs", succeed)):
        await until_async(lambda: processor.calls)
        await asyncio.sleep(0.3)
        redis.push("jobs", entry())
        await until_async(lambda: len(processor.calls) >= 4)
    assert [call[0] for call in processor.calls] == ["none", "available", "success", "none"]


@pytest.mark.parametrize("error", [RuntimeError, asyncio.CancelledError])
async def test_a_hook_that_raises_is_logged_and_changes_no_outcome(redis, caplog, error):
    redis.push("jobs", entry(), entry(expires_at=1), entry())
    async with Recorder(redis, policy=Policy(max_attempts=2, backoff=AT_ONCE)) as processor:
        processor.note = lambda *call: raising(error())(None)
        for result in (None, None, Result.FAILED, Result.FAILED, None):
            await processor.process_next_job("jobs", lambda job, result=result: result, timeout=0)

    assert (processed(redis), len(redis.failed())) == (3, 1)
    assert len({r.fields["hook"] for r in caplog.records if r.message == "hook raised"}) == 6


async def test_run_logs_to_the_given_logger_and_goes_on(redis, caplog):
    redis.push("jobs", entry(0, id="first"), entry(1))
    async with Processor(redis.url, logger=logging.getLogger("mine")) as processor:
        async with running(processor.run("jobs", lambda job: 1 / job.args[0] and None, concurrency=1)):
            await until_async(lambda: processed(redis) == 2)
        (record,) = caplog.records
    assert (record.name, record.levelname, record.exc_info[0]) == ("mine", "ERROR", ZeroDivisionError)
    assert re.match("job buried.*first", record.message)


async def test_a_new_policy_applies_from_the_next_outcome_on(redis):
    async with Processor(redis.url) as processor, running(processor.run("jobs", succeed)):
        redis.push("jobs", entry(1))
        await until_async(lambda: processed(redis) == 1)
        processor.policy = Policy(finished=MoveTo("done"))
        redis.push("jobs", entry(2))
        await until_async(lambda: processed(redis) == 2)
        with pytest.raises(TypeError, match="Policy"):
            processor.policy = {"max_attempts": 3}
    assert redis.queue("done") == [entry(2)]


async def test_sync_callbacks_run_side_by_side_and_see_the_callers_context(redis):
    tenant, together, seen = contextvars.ContextVar("tenant"), threading.Barrier(40), []
    tenant.set("acme")

    def callback(job):
        together.wait(20)
        seen.append(tenant.get())

    redis.push("jobs", *[entry()] * 40)
    async with Processor(redis.url) as processor, running(processor.run("jobs", callback, concurrency=40)):
        await until_async(lambda: processed(redis) == 40)
    assert seen == ["acme"] * 40


@pytest.mark.parametrize("method", ["run", "process_next_job"])
@pytest.mark.parametrize("sync", [True, False])
async def test_cancelling_hands_the_job_back_without_using_an_attempt(redis, exits, method, sync):
    seen, release = [], threading.Event()
    exits.callback(release.set)

    async def wait(job):
        seen.append(job)
        await asyncio.Event().wait()

    callback = (lambda job: seen.append(job) or release.wait()) if sync else wait
    redis.push("jobs", entry())
    async with Processor(redis.url, lease="1h") as processor:
        async with running(getattr(processor, method)("jobs", callback)):
            await until_async(lambda: seen)
        again = await processor.process_next_job("jobs", succeed, timeout=0)
    assert (again.id, again.attempt) == (seen[0].id, 1)
    assert not redis.client.smembers("resque:workers")
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_with_a_grace_cancelling_lets_callbacks_finish(redis):
    seen = []
    redis.push("jobs", entry(1), entry(2))
    async with (
        Processor(redis.url, shutdown_grace="1m") as processor,
        running(processor.run("jobs", lambda job: seen.append(job) or time.sleep(0.5), concurrency=1)),
    ):
        await until_async(lambda: seen)
    assert processed(redis) == len(seen)


async def test_cancelling_during_a_hook_keeps_the_outcome(redis):
    inside = asyncio.Event()

    class Slow(Processor):
        async def on_successful_job(self, job):
            inside.set()
            await asyncio.Event().wait()

    redis.push("jobs", entry())
    async with Slow(redis.url) as processor, running(processor.run("jobs", succeed)):
        await inside.wait()
    assert processed(redis) == 1


async def test_process_next_job_raises_when_redis_is_away():
    async with Processor(f"redis://127.0.0.1:{free_port()}") as processor:
        with pytest.raises(RedisUnavailableError):
            await processor.process_next_job("jobs", succeed, timeout=0.1)


async def test_process_next_job_raises_when_the_outcome_cannot_be_stored(redis):
    redis.client.set("resque:failed", "not a list")
    redis.push("jobs", entry())
    async with Processor(redis.url, lease=0.2) as processor:
        with pytest.raises(RedisUnavailableError, match="outcome"):
            await processor.process_next_job("jobs", lambda job: Result.ABORT)
        assert (await processor.process_next_job("jobs", succeed)).attempt == 2


async def test_run_rides_out_a_restart_of_redis(redis):
    async with Processor(redis.url) as processor, running(processor.run("jobs", succeed)):
        await until_async(lambda: redis.client.smembers("resque:workers"))
        redis.kill()
        await asyncio.sleep(0.3)
        redis.start()
        redis.push("jobs", entry())
        await until_async(lambda: processed(redis) == 1)


async def test_wrong_arguments_are_named_and_take_no_job(redis):
    redis.push("jobs", entry())
    with pytest.raises(TypeError, match="did you mean `namespace`"):
        Processor(redis.url, name_space="app")
    with pytest.raises(ValueError, match="lease"):
        Processor(redis.url, lease="long")
    async with Processor(redis.url) as processor:
        for arguments, named in [
            (([], succeed), "queue"),
            (("high,low", succeed), "queue"),
            (("jobs", None), "callback"),
            (("jobs", succeed, 0), "concurrency"),
        ]:
            with pytest.raises((ValueError, TypeError), match=named):
                await processor.run(*arguments)
        processor.policy = Policy(finished=MoveTo("jobs"))
        with pytest.raises(ValueError, match="finished"):
            await processor.run("jobs", succeed)
    assert redis.queue("jobs") == [entry()]


def test_the_manuals_example_runs(redis):
    pushes, output = examples("processor.md", "sh")[0], examples("processor.md", "text")[0]
    subprocess.run(
        ["sh", "-e"], input=pushes.replace("redis-cli", f"redis-cli -p {redis.port}"), text=True, check=True
    )
    program = examples("processor.md", "python")[0].replace("redis://127.0.0.1:6379/0", redis.url)
    ran = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert (ran.returncode, ran.stdout) == (0, output)
    assert [failure["exception"] for failure in redis.failed()] == ["ValueError"]


def test_the_service_calls_the_hooks_of_the_manuals_subclass(stage, tmp_path):
    (tmp_path / "alerts.py").write_text(examples("processor.md", "python")[-1])
    routes = [stage.add(kind, kind) for kind in ("webhook", "grpc")]
    bridge = stage.start(processor="alerts:Alerting", env={"PYTHONPATH": str(tmp_path)})
    for route in routes:
        route.says(ABORT)
        route.push(entry(id=route.name))
    until(lambda: len(bridge.logs("needs a person")) == 2)
    assert {line["id"] for line in bridge.logs("needs a person")} == {"webhook", "grpc"}


@pytest.mark.parametrize(
    ("setting", "source", "cause"),
    [
        ("missing:Mine", "", "No module named 'missing'"),
        ("mine:Mine", "class Mine(:", "SyntaxError"),
        ("mine:Mine", "class Mine: pass", "not a subclass"),
        ("mine:Mine", "import bridge\nclass Mine(bridge.Processor):\n def __init__(self): pass", "**kwargs"),
    ],
)
def test_a_processor_that_cannot_be_used_stops_the_start(tmp_path, redis, setting, source, cause):
    (tmp_path / "mine.py").write_text(source)
    config = {"redis": redis.url, "http": "127.0.0.1:0", "processor": setting}
    (tmp_path / "bridge.toml").write_text(to_toml(config))
    ran = run_command("serve", "--role", "worker", cwd=tmp_path)
    assert ran.returncode == 2
    assert cause in " ".join(ran.stderr.split())
