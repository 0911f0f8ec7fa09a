"""OpenTelemetry spans. Imported only when the environment asks for them."""

import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk._configuration import _OTelSDKConfigurator
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from bridge.errors import ConfigError
from bridge.job import Answer, Job, Result

_FLUSH_TIME = 2.0
_propagator = TraceContextTextMapPropagator()


class Tracing:
    def __init__(self) -> None:
        os.environ.setdefault("OTEL_SERVICE_NAME", "resque-bridge")
        os.environ.setdefault("OTEL_TRACES_EXPORTER", "otlp")
        os.environ.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        # What `opentelemetry-instrument` runs: it reads every OTEL_ variable.
        try:
            _OTelSDKConfigurator().configure()  # type: ignore[no-untyped-call]
        except (RuntimeError, ValueError) as error:
            raise ConfigError(f"an OTEL_ variable is wrong: {error}") from None
        self._tracer = trace.get_tracer("resque-bridge")

    def close(self) -> None:
        """Sends the last spans. At exit, the SDK would wait half a minute for a collector that hangs."""
        if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            atexit.unregister(provider.shutdown)
            flushing = threading.Thread(target=provider.shutdown, daemon=True)
            flushing.start()
            flushing.join(_FLUSH_TIME)

    def enqueuing(self, queue: str, job_id: str, parent: str | None) -> tuple[Span, str | None]:
        """A started span, and the `traceparent` to store with the job."""
        span = self._start("send", SpanKind.PRODUCER, queue, job_id, parent)
        return span, _traceparent(span) or parent

    def enqueued(self, span: Span, error: str | None) -> None:
        if error:
            span.set_status(StatusCode.ERROR, error)
        span.end()

    def around(self, deliver: Callable[[Job], Awaitable[Answer]]) -> Callable[[Job], Awaitable[Answer]]:
        async def traced(job: Job) -> Answer:
            with self._start("process", SpanKind.CONSUMER, job.queue, job.id, job.traceparent) as span:
                span.set_attributes({"bridge.class": job.display_class, "bridge.attempt": job.attempt})
                job.traceparent = _traceparent(span) or job.traceparent
                answer = await deliver(job)
                if answer.result not in (Result.SUCCESS, Result.PENDING):
                    span.set_status(StatusCode.ERROR, answer.reason)
                return answer

        return traced

    def _start(self, operation: str, kind: SpanKind, queue: str, job_id: str, parent: str | None) -> Span:
        attributes: dict[str, Any] = {
            "messaging.system": "resque",
            "messaging.operation.type": operation,
            "messaging.destination.name": queue,
            "messaging.message.id": job_id,
        }
        context = _propagator.extract({"traceparent": parent}) if parent else Context()
        return self._tracer.start_span(f"{operation} {queue}", context, kind, attributes)


def _traceparent(span: Span) -> str | None:
    carrier: dict[str, str] = {}
    _propagator.inject(carrier, trace.set_span_in_context(span))
    return carrier.get("traceparent")
