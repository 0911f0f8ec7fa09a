"""What grpc.aio's own call object would see to."""

import asyncio
import contextlib
import threading

import pytest

from bridge.worker.targets.grpc_channel import Channel
from tests.harness.workers import GrpcWorker


class HeldWorker(GrpcWorker):
    def __init__(self):
        self.began, self.ended, self.release = (threading.Event() for _ in range(3))
        super().__init__()

    def Perform(self, request, context):
        context.add_callback(self.ended.set)
        self.began.set()
        self.release.wait(20)
        return super().Perform(request, context)


@pytest.fixture
async def call():
    """A worker, a channel to it, and a call that the worker has in hand."""
    with contextlib.closing(HeldWorker()) as worker:
        channel = Channel(f"127.0.0.1:{worker.port}", None)
        task = asyncio.create_task(channel.perform(b"", (), 60))
        assert await asyncio.to_thread(worker.began.wait, 20)
        yield worker, channel, task
        worker.release.set()
        await channel.retire()


async def test_the_worker_learns_that_a_call_was_cut_off(call):
    worker, _, task = call
    task.cancel()
    assert await asyncio.to_thread(worker.ended.wait, 10)
    assert task.cancelled()


async def test_a_retired_channel_closes_only_after_its_calls(call):
    worker, channel, task = call
    await channel.retire()
    worker.release.set()
    assert await task == b""
    with pytest.raises(Exception, match="Channel is closed"):
        await channel.perform(b"", (), 60)
