"""The gateway over HTTP."""

from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bridge.errors import Problem
from bridge.gateway.admission import Admission
from bridge.gateway.auth import Auth, Caller
from bridge.gateway.follow_up import FollowUp
from bridge.gateway.options import duration_field
from bridge.gateway.request import (
    JobRequest,
    RawRequest,
    json_reader,
    read_batch,
    read_job_request,
    refuse_batch_key,
    set_key,
)
from bridge.gateway.submission import Receipt, Submission
from bridge.gateway.web import check_length, json_response, raw_headers, read_body
from bridge.job import REPLY_BYTES, Answer, result_named

type Headers = Mapping[bytes, bytes]

SINGLE, BATCH = "/v1/jobs", "/v1/jobs/batch"
_encode = msgspec.json.Encoder().encode


class _Report(msgspec.Struct, forbid_unknown_fields=True):
    result: str
    error: str | None = None
    exception: str | None = None
    backtrace: list[str] | None = None
    retry_after: Any = None
    output: msgspec.Raw = msgspec.Raw()


_read_report = json_reader(_Report, '{"result": "success"}')


class HttpGateway:
    """Submitting comes in three steps, so that shortcut.py can take them without ASGI."""

    def __init__(self, auth: Auth, admission: Admission, follow_up: FollowUp) -> None:
        self._auth = auth
        self._admission = admission
        self._follow_up = follow_up

    def open(self, headers: Headers) -> Caller:
        """What is checked before the body is read."""
        caller = self._auth.http_caller(headers)
        self._admission.check_open()
        check_length(int(headers.get(b"content-length", 0)), self._admission.max_request_bytes)
        return caller

    def submit(
        self, caller: Caller, headers: Headers, body: bytes, batch: bool, raw_to: str = ""
    ) -> Submission:
        key, trace = headers.get(b"idempotency-key"), headers.get(b"traceparent")
        traceparent = trace.decode("latin-1") if trace else None
        try:
            if batch:
                refuse_batch_key(key)
                requests, partial = read_batch(body)
            else:
                request = RawRequest(queue=raw_to, raw=body) if raw_to else read_job_request(body)
                if key is not None:
                    set_key(request, key)
                requests, partial = [request], False
        except Problem as problem:
            self._admission.count_refusal(problem)
            raise
        return self._admission.submit(caller, requests, traceparent, batch, partial)

    @staticmethod
    def render(submission: Submission, places: list[Receipt | Problem]) -> bytes:
        if not submission.batch:
            return _encode(places[0])
        if submission.partial:
            return _encode(
                {"jobs": [{"error": p.as_dict()} if isinstance(p, Problem) else p for p in places]}
            )
        return _encode({"jobs": places})

    def routes(self) -> list[Route]:
        return [
            Route(SINGLE, self._enqueue, methods=["POST"]),
            Route(BATCH, self._enqueue, methods=["POST"]),
            Route("/v1/queues/{queue}/raw", self._enqueue, methods=["POST"]),
            Route("/v1/jobs/{id}", self._job, methods=["GET", "DELETE"]),
            Route("/v1/deliveries/{token}/heartbeat", self._heartbeat, methods=["POST"]),
            Route("/v1/deliveries/{token}/result", self._result, methods=["POST"]),
        ]

    async def _enqueue(self, request: Request) -> Response:
        headers = raw_headers(request)
        try:
            caller = self.open(headers)
            _refuse_options_in_query(request)
            body = await read_body(request, self._admission.max_request_bytes)
        except Problem as problem:
            self._admission.count_refusal(problem)
            raise
        batch = request.scope["path"] == BATCH
        submission = self.submit(caller, headers, body, batch, request.path_params.get("queue", ""))
        return Response(self.render(submission, await submission.wait()), 202, media_type="application/json")

    async def _job(self, request: Request) -> Response:
        caller, job_id = self._auth.http_caller(raw_headers(request)), request.path_params["id"]
        if request.method == "DELETE":
            return json_response(await self._follow_up.cancel(caller, job_id))
        return json_response(await self._follow_up.look_up(caller, job_id, request.query_params.get("wait")))

    async def _heartbeat(self, request: Request) -> Response:
        await self._follow_up.heartbeat(request.path_params["token"])
        return Response(status_code=204)

    async def _result(self, request: Request) -> Response:
        report = _read_report(await read_body(request, REPLY_BYTES))
        retry_after = duration_field(report.retry_after or 0, "retry_after", zero=True)
        result = result_named(report.result)
        answer = Answer(
            result,
            f"the worker reported {result and result.value}",
            error=report.error or "",
            exception=report.exception or "",
            backtrace=report.backtrace or (),
            retry_after=retry_after,
            output=bytes(report.output),
        )
        await self._follow_up.report(request.path_params["token"], answer)
        return Response(status_code=204)


def _refuse_options_in_query(request: Request) -> None:
    """Ignoring `?delay=1h` would run the job now. Other parameters may be a proxy's."""
    for name in request.query_params:
        if name == "partial" or name in JobRequest.__struct_encode_fields__:
            raise Problem(422, f"`{name}` is not read from the query string; it is a field of a JSON body")
