import asyncio
import json
import math
import ssl
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

import httpx

from ..errors import BridgeError, FieldError, refusal
from ..job import JobStatus, KeyedJob, Receipt
from ..outcome import Outcome
from . import Connection, Tls


class HttpTransport:
    def __init__(self, connection: Connection) -> None:
        self._timeout = connection.timeout
        self._http = httpx.AsyncClient(
            base_url=connection.url,
            headers=connection.headers | {"content-type": "application/json"},
            verify=_context(connection.tls) if connection.tls else True,
            timeout=None,
            # Calls that wait for a job each hold a connection, and must not starve the others.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def enqueue(self, jobs: list[KeyedJob], *, partial: bool) -> list[Receipt | BridgeError]:
        body = _object({"partial": partial}, jobs=b"[%s]" % b",".join(map(_job, jobs)))
        reply = await self._call("POST", "/v1/jobs/batch", body)
        return [
            _problem(job["error"]) if "error" in job else Receipt(job["id"], job["queue"], job["duplicate"])
            for job in reply["jobs"]
        ]

    async def get_job(self, id: str, wait: float) -> JobStatus:
        path = f"/v1/jobs/{quote(id, safe='')}?wait={math.ceil(wait * 1000)}ms"
        return _status(await self._call("GET", path, wait=wait))

    async def cancel(self, id: str) -> JobStatus:
        return _status(await self._call("DELETE", f"/v1/jobs/{quote(id, safe='')}"))

    async def heartbeat(self, token: str) -> None:
        await self._call("POST", f"/v1/deliveries/{quote(token, safe='')}/heartbeat")

    async def report(self, token: str, outcome: Outcome) -> None:
        fields = {"result": outcome.result, "retry_after": outcome.retry_after, **outcome.failure}
        body = _object(fields, output=outcome.output_json)
        await self._call("POST", f"/v1/deliveries/{quote(token, safe='')}/result", body)

    async def close(self) -> None:
        await self._http.aclose()

    async def _call(self, method: str, path: str, body: bytes | None = None, wait: float = 0) -> Any:
        host = self._http.base_url.netloc.decode()
        try:
            async with asyncio.timeout(self._timeout + wait):
                response = await self._http.request(method, path, content=body)
        except (httpx.TransportError, TimeoutError) as error:
            raise refusal(503, f"no answer from {host}: {error!r}") from error

        if response.status_code == 204:
            return None
        is_json = response.headers.get("content-type", "").partition(";")[0].endswith("json")
        if is_json and response.is_success:
            return response.json()
        # A proxy's error page is not a problem document.
        problem = {"detail": f"{host} answered {response.status_code}: {response.text[:200]}"}
        problem |= response.json() if is_json else {}
        raise _problem(problem | {"status": response.status_code}, response.headers.get("retry-after", ""))


def _context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca)
    if tls.cert:
        context.load_cert_chain(tls.cert, tls.key)
    return context


def _job(keyed: KeyedJob) -> bytes:
    job = keyed.job
    return _object({"class": job.class_name, **keyed.options}, args=job.args_json, kwargs=job.kwargs_json)


def _object(fields: dict[str, Any], **encoded: bytes) -> bytes:
    """A JSON object of `fields` and of members that are JSON already, less the absent ones."""
    plain = json.dumps({name: value for name, value in fields.items() if value is not None}, default=_time)
    members = [b'"%s":%s,' % (name.encode(), value) for name, value in encoded.items() if value]
    return b"".join([b"{", *members, plain[1:].encode()])


def _time(value: datetime | timedelta) -> str | float:
    return value.isoformat() if isinstance(value, datetime) else value.total_seconds()


def _problem(problem: dict[str, Any], retry_after: str = "") -> BridgeError:
    errors = [FieldError(error["pointer"], error["detail"]) for error in problem.get("errors", ())]
    return refusal(problem["status"], problem["detail"], errors, retry_after)


def _status(job: dict[str, Any]) -> JobStatus:
    return JobStatus(job["id"], job["queue"], job["state"], job["attempts"], job["error"], job["output"])
