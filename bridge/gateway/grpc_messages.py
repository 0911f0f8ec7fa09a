"""The gateway's values to and from protobuf messages."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError, Message
from msgspec import Raw

from bridge.errors import Problem
from bridge.gateway.request import SMALL_BODY, JobRequest, RawRequest, check_batch_size, set_key
from bridge.gateway.submission import Receipt
from bridge.store.tracking import JobStatus
from bridge.v1 import gateway_pb2 as pb

_BOM = "\ufeff"
_NAMES = {field: field.name for field in pb.Job.DESCRIPTOR.fields}
_DURATIONS = frozenset({"delay", "ttl", "idempotency_window"})
#: A batch with its jobs left as bytes, to count them: two million empty ones would take 360 MB parsed.
_unparsed = descriptor_pb2.FileDescriptorProto(name="unparsed")
_unparsed.message_type.add(name="Batch").field.add(
    name="jobs", number=1, label="LABEL_REPEATED", type="TYPE_BYTES"
)
_UnparsedBatch: Any = message_factory.GetMessages([_unparsed])["Batch"]


def parse[M: Message](data: bytes, kind: type[M]) -> M:
    try:
        if len(data) > SMALL_BODY and kind is pb.EnqueueBatchRequest:
            check_batch_size(len(_UnparsedBatch.FromString(data).jobs))
        return kind.FromString(data)
    except DecodeError:
        detail = f"the message is not a valid {kind.__name__}, or has text that is not valid UTF-8"
        raise Problem(400, detail) from None


def job_requests(batch: pb.EnqueueBatchRequest) -> list[JobRequest | Problem]:
    # Read as a single job, a batch's jobs merge. That shows at once whether any of them has an option.
    merged = pb.EnqueueRequest.FromString(batch.SerializeToString()).job
    if any(field.number > pb.Job.ARGS_JSON_FIELD_NUMBER for field, _ in merged.ListFields()):
        return [job_request(job) for job in batch.jobs]
    return [
        JobRequest(job.class_name or None, job.queue or None, Raw((job.args_json or "[]").removeprefix(_BOM)))
        for job in batch.jobs
    ]


def job_request(job: pb.Job, key: str | None = None) -> JobRequest | Problem:
    """`key` is the call's `idempotency-key` metadata."""
    request = JobRequest()
    for field, value in job.ListFields():
        name = _NAMES[field]
        if name == "queue":
            request.queue = value
        elif name == "class_name":
            request.class_name = value
        elif name == "args_json":
            request.args = Raw(value.removeprefix(_BOM))
        elif name in _DURATIONS:
            setattr(request, name, value.seconds + value.nanos / 1e9)
        elif name == "kwargs":
            request.kwargs = Raw(value.removeprefix(_BOM))
        elif name == "raw":
            # Fields come in the order of their numbers, so only these three can be set yet.
            request = RawRequest(request.class_name, request.queue, request.args, raw=value)
        elif name in ("run_at", "expires_at"):
            try:
                setattr(request, name, value.ToJsonString())
            except ValueError:
                return Problem.at(
                    f"/{name}", f"`{name}` is not a valid Timestamp; it counts seconds since 1970"
                )
        else:
            setattr(request, name, value)
    if key is not None:
        try:
            set_key(request, key.encode())
        except Problem as problem:
            return problem
    return request


def fill_receipt(message: pb.Receipt, place: Receipt | Problem) -> None:
    if isinstance(place, Problem):
        errors = [pb.FieldError(pointer=pointer, detail=detail) for pointer, detail in place.errors]
        message.error.CopyFrom(
            pb.Problem(status=place.status, title=place.title, detail=place.detail, errors=errors)
        )
    else:
        message.id = place.id
        message.queue = place.queue
        if place.duplicate:
            message.duplicate = True


def job_status(status: JobStatus) -> pb.JobStatus:
    return pb.JobStatus(
        id=status.id,
        queue=status.queue,
        state=pb.JobState.Value(f"JOB_STATE_{status.state.upper()}"),
        attempts=status.attempts,
        error=status.error or "",
        output_json=bytes(status.output or b"").decode(),
    )
