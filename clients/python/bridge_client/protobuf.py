"""What the gRPC client and the gRPC worker share."""

from datetime import timedelta
from typing import Any

from .outcome import Outcome


def result_fields(outcome: Outcome) -> dict[str, Any]:
    """The fields that PerformResponse and ReportResultRequest have in common."""
    return {
        "result": f"RESULT_{outcome.result.upper()}",
        "output_json": outcome.output_json,
        "retry_after": timedelta(seconds=outcome.retry_after) if outcome.retry_after else None,
        **outcome.failure,
    }
