"""A program on Processor, for the suite that runs over every kind of target.

Its callback shows each job to the test's HTTP worker, and does what the reply says.
"""

import asyncio
import json
import logging
import sys
from functools import partial
from urllib.request import ProxyHandler, Request, build_opener

from bridge import Backoff, MoveTo, Policy, Processor, Result
from bridge.logs import configure_logging

_open = build_opener(ProxyHandler({})).open


def callback(url, job):
    headers = {"webhook-id": job.id, "bridge-queue": job.queue, "bridge-attempt": str(job.attempt)}
    headers["content-type"] = "application/octet-stream" if job.class_name is None else "application/json"
    with _open(Request(url, job.payload, headers)) as reply:
        result, named, error = json.load(reply)
    if result == "unexpected":
        return 42
    if named or result == "expired":
        return Result(result)
    if result != "success":
        raise (RuntimeError if result == "failed" else ValueError)(error)
    return None


async def run(redis_url, settings, name, target, queues=None, concurrency=16, lease=15, **options):
    for key, value in options.items():
        if isinstance(value, dict):
            options[key] = (Backoff if key == "backoff" else MoveTo)(**value)
    async with Processor(redis_url, policy=Policy(**options), lease=lease, **settings) as processor:
        await processor.run(queues or name, partial(callback, target), concurrency)


async def main(redis, routes, **settings):
    configure_logging()
    logging.info("ready")
    await asyncio.gather(*(run(redis, settings, name, **route) for name, route in routes.items()))


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))
