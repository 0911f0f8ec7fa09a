"""WORKER_SECRET=whsec_… python worker.py http://127.0.0.1:9000   (needs uvicorn; or grpc://…)"""

import asyncio
import os
import sys
from typing import Any
from urllib.parse import urlsplit

from bridge_client import PENDING, Abort, AsgiApp, Delivery, Expired, Retry, Worker

worker = Worker(secret=os.environ.get("WORKER_SECRET"))


@worker.handle("Echo")
async def echo(job: Delivery) -> list[Any]:
    return job.args


@worker.handle("Flaky")
def flaky(job: Delivery) -> None:
    if job.attempt == 1:
        raise ConnectionError("not this time")


@worker.handle("Reject")
def reject(job: Delivery) -> None:
    raise Abort("no such user")


@worker.handle("Throttled")
def throttled(job: Delivery) -> None:
    if job.attempt == 1:
        raise Retry("over the quota", after=1)


@worker.handle("Stale")
def stale(job: Delivery) -> None:
    raise Expired("the sale is over")


@worker.handle("Describe")
def describe(job: Delivery) -> dict[str, Any]:
    return {name: getattr(job, name) for name in ("id", "queue", "args", "kwargs", "traceparent")}


@worker.handle("Long")
async def long(job: Delivery) -> object:
    # Whatever does the work takes the token, for the client's heartbeat and complete.
    print("pending", job.id, job.token, flush=True)
    return PENDING


@worker.handle_raw
async def raw(job: Delivery) -> None:
    print("raw", (job.raw or b"").hex(), flush=True)


async def serve_grpc(address: str) -> None:
    from bridge_client.worker.grpc import start_grpc

    server = await start_grpc(worker, address)
    await server.wait_for_termination()


url = urlsplit(sys.argv[1])
if url.scheme == "grpc":
    asyncio.run(serve_grpc(url.netloc))
else:
    import uvicorn

    uvicorn.run(AsgiApp(worker), host=url.hostname or "127.0.0.1", port=url.port or 9000)
