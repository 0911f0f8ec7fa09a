"""The remote worker that `dev` starts. Each class shows one outcome."""

import asyncio
import logging

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from bridge.gateway.web import web_app
from bridge.job import read_job

_log = logging.getLogger("bridge.sample")


async def _perform(request: Request) -> Response:
    headers = request.headers
    attempt = int(headers.get("bridge-attempt", 1))
    job = read_job(
        await request.body(), headers.get("webhook-id", ""), headers.get("bridge-queue", ""), attempt
    )
    _log.info(
        "sample worker got a job",
        extra={"fields": {"class": job.display_class, "id": job.id, "attempt": attempt}},
    )
    if job.class_name == "Flaky" and attempt == 1:
        return JSONResponse({"error": "Flaky fails its first attempt"}, 500)
    if job.class_name == "Broken":
        return JSONResponse({"error": "Broken can never succeed", "exception": "SampleError"}, 422)
    if job.class_name == "Slow":
        await asyncio.sleep(5)
    return JSONResponse({"performed": job.display_class})


app = web_app([Route("/", _perform, methods=["POST"])])
