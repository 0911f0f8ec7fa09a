"""Runs the Python client for the scenario: drive.py sync|async URL OPTIONS_JSON.

Each line of input is a list of calls to make at once; each line of output, their answers.
"""

import asyncio
import dataclasses
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import bridge_client
from bridge_client import AsyncClient, BridgeError, Client, Job

mode, url, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
if "tls" in options:
    options["tls"] = bridge_client.Tls(**options["tls"])


def start(client, method, args, named):
    named = {k: datetime.fromisoformat(v) if k.endswith("_at") else v for k, v in named.items()}
    if method == "enqueue_all":
        args = [[Job(name, job_args, **rest) for name, job_args, rest in args[0]]]
    if method == "fail":
        args = [args[0], getattr(bridge_client, args[1])(args[2], **named)]
        named = {}
    return getattr(client, method)(*args, **named)


def describe(value):
    if isinstance(value, BridgeError):
        pointers = [error.pointer for error in value.errors]
        return {"raised": type(value).__name__, "status": value.status, "detail": str(value), "at": pointers}
    if isinstance(value, BaseException):
        raise value
    return dataclasses.asdict(value)


def answer(values):
    print(json.dumps(values, default=describe), flush=True)


async def run_async():
    async with AsyncClient(url, **options) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            calls = [start(client, *call) for call in json.loads(line)]
            answer(await asyncio.gather(*calls, return_exceptions=True))


def run_sync():
    with Client(url, **options) as client, ThreadPoolExecutor(64) as pool:
        for line in sys.stdin:
            calls = [pool.submit(start, client, *call) for call in json.loads(line)]
            answer([call.exception() or call.result() for call in calls])


if mode == "async":
    asyncio.run(run_async())
else:
    run_sync()
