"""What only the Python package can get wrong: threads, forks and exits."""

import os
import subprocess

from .harness import SECRET, TOKEN, Bridge, running
from .programs import python

FORKS = """
import os, signal, sys, threading
from bridge_client import Client

client = Client(sys.argv[1], token=sys.argv[2])
client.enqueue("Mail", [], queue="plain")
# As if another thread were inside a call at the moment of the fork.
def stall(frame, event, _):
    if event == "call" and frame.f_code.co_name == "run_coroutine_threadsafe":
        inside.set()
        forked.wait()
inside, forked = threading.Event(), threading.Event()
threading.setprofile(stall)
thread = threading.Thread(target=lambda: client.enqueue("Mail", [], queue="plain"))
thread.start()
inside.wait()
if not os.fork():
    signal.alarm(20)
    client.enqueue("Mail", [], queue="plain")
    os._exit(0)
forked.set()
thread.join()
client.close()
sys.exit(os.wait()[1] != 0)
"""

MEETING = """
import sys, threading, uvicorn
from bridge_client import AsgiApp, Worker

worker, everyone = Worker(secret=sys.argv[2]), threading.Barrier(16, timeout=15)
worker.handle("Meet")(lambda job: everyone.wait())
uvicorn.run(AsgiApp(worker), host="127.0.0.1", port=int(sys.argv[1]))
"""

EXITING = """
import asyncio, sys
from bridge_client import Worker
from bridge_client.worker.grpc import start_grpc

async def main():
    worker = Worker(secret=sys.argv[2])
    worker.handle("Exit")(lambda job: sys.exit("bad usage"))
    server = await start_grpc(worker, f"127.0.0.1:{sys.argv[1]}")
    await server.wait_for_termination()
asyncio.run(main())
"""


def test_a_handler_that_exits_fails_only_its_attempt(stack, tmp_path):
    bridge = Bridge(stack, tmp_path, "grpc")
    command = [*python("grpc"), "-c", EXITING, str(bridge.worker_port), SECRET]
    stack.enter_context(running(command, [bridge.worker_port]))
    job = bridge.ending(bridge.submit("Exit", max_attempts=2))
    assert (job["attempts"], job["error"]) == (2, "bad usage")


def test_a_fork_during_another_threads_call_can_use_the_client(stack, tmp_path):
    bridge = Bridge(stack, tmp_path)
    subprocess.run([*python("http"), "-c", FORKS, bridge.url("http"), TOKEN], check=True, timeout=60)
    assert len(bridge.entries("plain")) == 3


def test_plain_handlers_run_at_the_routes_concurrency_on_one_core(stack, tmp_path):
    bridge = Bridge(stack, tmp_path, "http")
    command = [*python("http"), "-c", MEETING, str(bridge.worker_port), SECRET]
    stack.enter_context(running(command, [bridge.worker_port], env=os.environ | {"PYTHON_CPU_COUNT": "1"}))
    ids = [bridge.submit("Meet", max_attempts=1) for _ in range(16)]
    assert [bridge.ending(id)["state"] for id in ids] == ["succeeded"] * 16
