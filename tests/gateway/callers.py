"""An HTTP caller and a gRPC caller with one interface, so that one suite runs over both.

A job is a dict with the HTTP fields. Its `args` may be bytes, which are sent as that JSON text.
"""

import json
from datetime import datetime, timedelta

import grpc
import httpx
from google.protobuf.wrappers_pb2 import BytesValue
from google.rpc import error_details_pb2, status_pb2

from bridge.v1 import gateway_pb2 as pb
from bridge.v1.gateway_pb2_grpc import GatewayServiceStub

CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    410: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.ALREADY_EXISTS,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}


class Refused(Exception):
    def __init__(self, status, detail, pointers, retry_after=None):
        super().__init__(status, detail)
        self.status = status
        self.detail = detail
        self.pointers = pointers
        self.retry_after = retry_after


def refusal(call, *arguments, **options):
    try:
        answer = call(*arguments, **options)
    except Refused as refused:
        return refused
    raise AssertionError(f"not refused: {answer}")


def job(**fields):
    return {"class": "Job", "queue": "plain"} | fields


def _text(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def job_json(fields):
    return b"{%b}" % b",".join(b"%b:%b" % (_text(name), _text(value)) for name, value in fields.items())


class HttpCaller:
    def __init__(self, url, token=None, verify=False):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self.client = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=verify)
        self.close = self.client.close

    def enqueue(self, fields, headers=None):
        return self.call("POST", "/v1/jobs", 202, content=job_json(fields), headers=headers)

    def batch(self, jobs, partial=False, headers=None):
        body = b'{"jobs":[%b],"partial":%b}' % (b",".join(map(job_json, jobs)), _text(partial))
        places = self.call("POST", "/v1/jobs/batch", 202, content=body, headers=headers)["jobs"]
        return [_from_problem(place["error"]) if "error" in place else place for place in places]

    def raw(self, queue, data, headers=None):
        return self.call("POST", f"/v1/queues/{queue}/raw", 202, content=data, headers=headers)

    def look_up(self, job_id, wait=0):
        return self.call("GET", f"/v1/jobs/{job_id}", 200, params={"wait": f"{wait}s"} if wait else None)

    def cancel(self, job_id):
        return self.call("DELETE", f"/v1/jobs/{job_id}", 200)

    def call(self, method, path, expected, **options):
        response = self.client.request(method, path, **options)
        body = response.json()
        if response.status_code == expected:
            assert response.headers["content-type"] == "application/json"
            return body
        assert response.headers["content-type"] == "application/problem+json"
        assert body["status"] == response.status_code
        raise _from_problem(body, response.headers.get("retry-after"))


def _from_problem(body, retry_after=None):
    assert body["title"]
    pointers = [error["pointer"] for error in body.get("errors", ())]
    return Refused(body["status"], body["detail"], pointers, retry_after)


class GrpcCaller:
    def __init__(self, address, token=None, credentials=None):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.close = self.channel.close
        self.stub = GatewayServiceStub(self.channel)
        self.metadata = {"authorization": f"Bearer {token}"} if token else {}

    def enqueue(self, fields, headers=None):
        # Put together as bytes, since a message would not take text that is not UTF-8.
        message = _message(fields | {"args": b""}).SerializeToString() + _field(
            3, _text(fields.get("args", b""))
        )
        method = self.channel.unary_unary("/bridge.v1.GatewayService/Enqueue")
        return _place(pb.EnqueueResponse.FromString(self.call(method, _field(1, message), headers)).job)

    def batch(self, jobs, partial=False, headers=None):
        request = pb.EnqueueBatchRequest(jobs=map(_message, jobs), partial=partial)
        return [_place(receipt) for receipt in self.call(self.stub.EnqueueBatch, request, headers).jobs]

    def raw(self, queue, data, headers=None):
        request = pb.EnqueueRequest(job=pb.Job(queue=queue, raw=data))
        return _place(self.call(self.stub.Enqueue, request, headers).job)

    def look_up(self, job_id, wait=0):
        request = pb.GetJobRequest(id=job_id, wait=timedelta(seconds=wait))
        return _status(self.call(self.stub.GetJob, request).job)

    def cancel(self, job_id):
        request = pb.CancelJobRequest(id=job_id)
        codes = CODES | {409: grpc.StatusCode.FAILED_PRECONDITION}
        return _status(self.call(self.stub.CancelJob, request, codes=codes).job)

    def call(self, method, request, headers=None, codes=CODES):
        try:
            return method(request, metadata=list((self.metadata | (headers or {})).items()), timeout=60)
        except grpc.RpcError as error:
            trailers = dict(error.trailing_metadata())
            if "bridge-status" not in trailers:
                raise
            status = int(trailers["bridge-status"])
            assert error.code() == codes[status]
            violations = error_details_pb2.BadRequest()
            for packed in status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
                assert packed.Unpack(violations)
            pointers = [violation.field for violation in violations.field_violations]
            assert pointers or error.code() != grpc.StatusCode.INVALID_ARGUMENT
            raise Refused(status, error.details(), pointers, trailers.get("retry-after")) from None


def _field(number, data):
    return data and bytes([number << 3 | 2]) + BytesValue(value=data).SerializeToString()[1:]


def _message(fields):
    given = {}
    for name, value in fields.items():
        match name:
            case _ if value is None:
                pass
            case "class":
                given["class_name"] = value
            case "args":
                given["args_json"] = _text(value).decode()
            case "kwargs":
                given[name] = _text(value).decode()
            case "delay" | "ttl" | "idempotency_window":
                given[name] = timedelta(seconds=value)
            case "run_at" | "expires_at":
                given[name] = datetime.fromisoformat(value)
            case _:
                given[name] = value
    return pb.Job(**given)


def _place(receipt):
    if receipt.HasField("error"):
        error = receipt.error
        return Refused(error.status, error.detail, [each.pointer for each in error.errors])
    return {"id": receipt.id, "queue": receipt.queue, "duplicate": receipt.duplicate}


def _status(status):
    return {
        "id": status.id,
        "queue": status.queue,
        "state": pb.JobState.Name(status.state).removeprefix("JOB_STATE_").lower(),
        "attempts": status.attempts,
        "error": status.error or None,
        "output": json.loads(status.output_json or "null"),
    }
