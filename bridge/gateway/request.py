"""A job as a caller asks for it, and how it is read from JSON."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from bridge import values
from bridge.errors import Problem, excerpt, json_pointer, suggest

MAX_BATCH_JOBS = 1000
#: A body up to this size cannot hold enough jobs to matter before they are counted.
SMALL_BODY = 256 << 10


class JobRequest(msgspec.Struct, rename={"class_name": "class"}, forbid_unknown_fields=True, gc=False):
    """Fields typed `Any` are checked by admission, which can show their valid forms."""

    class_name: str | None = None
    queue: str | None = None
    args: Raw = Raw(b"[]")
    delay: Any = None
    run_at: Any = None
    ttl: Any = None
    expires_at: Any = None
    max_attempts: Any = None
    idempotency_key: str | None = None
    idempotency_window: Any = None
    kwargs: Raw = Raw()
    track: bool | None = None
    traceparent: str | None = None


class RawRequest(JobRequest, gc=False):
    raw: bytes = b""


class _Batch(msgspec.Struct, forbid_unknown_fields=True):
    jobs: list[JobRequest]
    partial: bool | None = None


#: An array's first items, up to one too many. A list would build millions before we could count them.
_FirstJobs = msgspec.defstruct(
    "_FirstJobs", [(f"job{n}", Raw, Raw()) for n in range(MAX_BATCH_JOBS + 1)], array_like=True
)


class _LooseBatch(msgspec.Struct, forbid_unknown_fields=True):
    jobs: _FirstJobs  # type: ignore[valid-type]
    partial: bool | None = None


def json_reader[T: msgspec.Struct](kind: type[T], example: str) -> Callable[[bytes], T]:
    """A function that reads a body as `kind`, or raises a Problem that points at the fault."""
    decode = msgspec.json.Decoder(kind).decode
    fields = kind.__struct_encode_fields__

    def read(body: bytes) -> T:
        body = body.removeprefix(values.BOM)
        try:
            try:
                return decode(body)
            except msgspec.ValidationError as error:
                raise _invalid(body, str(error), fields, example) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            cause = values.explain(body, error)
            raise Problem(400 if isinstance(cause, values.NotJSON) else 422, f"the body {cause}") from None

    return read


def _invalid(body: bytes, message: str, fields: tuple[str, ...], example: str) -> Problem:
    if not body.lstrip().startswith(b"{"):
        msgspec.json.decode(body, type=Raw)
        return Problem.at("", f"must be a JSON object, such as {example}")
    for name in msgspec.json.decode(body, type=dict[str, Raw]):
        if name not in fields:
            return Problem.at(
                json_pointer(name[:200]), f"unknown field `{excerpt(name)}`; {suggest(name, fields)}"
            )
    fault, _, path = message.partition(" - at `$.")
    name = path.rstrip("`").partition("[")[0] or fault.split("`")[-2]
    return Problem.at(json_pointer(name), f"`{name}`: {fault[0].lower()}{fault[1:]}".replace(" | null", ""))


_JOB_EXAMPLE = '{"class": "Mail", "queue": "mail", "args": [1]}'
read_job_request = json_reader(JobRequest, _JOB_EXAMPLE)
_read_loose_batch = json_reader(_LooseBatch, f'{{"jobs": [{_JOB_EXAMPLE}]}}')
_decode_batch = msgspec.json.Decoder(_Batch).decode


def read_batch(body: bytes) -> tuple[list[JobRequest] | list[JobRequest | Problem], bool]:
    """The jobs, each perhaps a problem of its own, and whether the batch is partial."""
    if len(body) <= SMALL_BODY:
        with contextlib.suppress(ValueError, RecursionError):
            batch = _decode_batch(body)
            check_batch_size(len(batch.jobs))
            return batch.jobs, bool(batch.partial)
    loose = _read_loose_batch(body)
    jobs = list(filter(None, msgspec.structs.astuple(loose.jobs)))
    check_batch_size(len(jobs))
    return [read_or_problem(bytes(job)) for job in jobs], bool(loose.partial)


def read_or_problem(text: bytes) -> JobRequest | Problem:
    try:
        return read_job_request(text)
    except Problem as problem:
        return problem


def set_key(request: JobRequest, header: bytes) -> None:
    """Takes the key of an Idempotency-Key header."""
    # The IETF draft writes the key in quotes, and most clients do not.
    quoted = len(header) > 1 and header[0] == header[-1] == ord('"')
    key = (header[1:-1] if quoted else header).decode(errors="backslashreplace")
    if request.idempotency_key not in (None, key):
        raise Problem.at("/idempotency_key", "`idempotency_key` and the Idempotency-Key header differ")
    request.idempotency_key = key


def refuse_batch_key(header: object) -> None:
    if header is not None:
        raise Problem(422, "in a batch, keys go on the jobs as `idempotency_key`, not in the header")


def check_batch_size(count: int) -> None:
    if count > MAX_BATCH_JOBS:
        raise Problem.at("/jobs", f"a batch may have at most {MAX_BATCH_JOBS:,} jobs", 413)
