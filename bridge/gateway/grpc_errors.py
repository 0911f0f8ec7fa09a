"""A problem as a gRPC status."""

from typing import Any, NoReturn

import grpc
from google.protobuf.any_pb2 import Any as AnyMessage
from google.rpc import error_details_pb2, status_pb2

from bridge.errors import Problem

type Context = grpc.aio.ServicerContext[Any, Any]

_Code = grpc.StatusCode
_CODES = {
    401: _Code.UNAUTHENTICATED,
    403: _Code.PERMISSION_DENIED,
    404: _Code.NOT_FOUND,
    408: _Code.DEADLINE_EXCEEDED,
    409: _Code.ALREADY_EXISTS,
    410: _Code.NOT_FOUND,
    413: _Code.RESOURCE_EXHAUSTED,
    429: _Code.RESOURCE_EXHAUSTED,
    503: _Code.UNAVAILABLE,
}
#: Clients refuse trailers beyond 8 KiB.
_DETAILS_BYTES = 3000
_TEXT_BYTES = 600


async def abort(context: Context, problem: Problem, code: grpc.StatusCode | None = None) -> NoReturn:
    code = code or _CODES.get(problem.status, _Code.INVALID_ARGUMENT)
    trailers: list[tuple[str, str | bytes]] = [("bridge-status", str(problem.status))]
    if problem.retry_after:
        trailers.append(("retry-after", str(problem.retry_after)))
    violations = error_details_pb2.BadRequest()
    for pointer, detail in problem.errors or (
        [("", problem.detail)] if code is _Code.INVALID_ARGUMENT else ()
    ):
        if violations.ByteSize() < _DETAILS_BYTES:
            violations.field_violations.add(field=_cut(pointer), description=_cut(detail))
    message = _cut(problem.detail)
    if violations.field_violations:
        packed = AnyMessage()
        packed.Pack(violations)
        status = status_pb2.Status(code=code.value[0], message=message, details=[packed])
        trailers.append(("grpc-status-details-bin", status.SerializeToString()))
    await context.abort(code, message, tuple(trailers))


def _cut(text: str) -> str:
    data = text.encode()
    if len(data) <= _TEXT_BYTES:
        return text
    half = _TEXT_BYTES // 2
    return (data[:half] + b" ... " + data[-half:]).decode(errors="ignore")
