"""Results as gRPC carries them, both in a worker's response and in a long job's report."""

from bridge.job import REPLY_BYTES, Answer, Result
from bridge.v1 import worker_pb2
from bridge.v1.gateway_pb2 import ReportResultRequest

_RESULTS: dict[int, Result] = {
    worker_pb2.RESULT_UNSPECIFIED: Result.SUCCESS,
    **{worker_pb2.Result.Value(f"RESULT_{result.name}"): result for result in Result},
}


def answer_from(message: worker_pb2.PerformResponse | ReportResultRequest) -> Answer:
    result = _RESULTS.get(message.result)
    return Answer(
        result,
        f"RESULT_{result.name}" if result else f"the unknown result {message.result}",
        error=message.error,
        exception=message.exception,
        backtrace=list(message.backtrace),
        retry_after=message.retry_after.ToNanoseconds() / 1e9,
        output=message.output_json.encode()[:REPLY_BYTES],
    )
