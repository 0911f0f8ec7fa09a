"""A caller's trace reaches the worker, and spans reach a collector."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bridge.v1 import gateway_pb2, gateway_pb2_grpc
from tests.harness.service import run_command, to_toml
from tests.worker.stage import FAILED, SUCCESS

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PARENT = f"00-{TRACE}-{CALLER}-01"


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["content-length"]))
            )
            server.batches += request.resource_spans
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.batches = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def submit(bridge, route):
    """With a trace, by the route's own protocol."""
    if route.kind == "webhook":
        job = {"class": "Job", "queue": route.name, "args": ["private"]}
        return bridge.http.post("/v1/jobs", json=job, headers={"traceparent": PARENT}).json()["id"]
    job = gateway_pb2.Job(queue=route.name, class_name="Job", args_json='["private"]')
    with grpc.insecure_channel(bridge.grpc_address) as channel:
        enqueue = gateway_pb2_grpc.GatewayServiceStub(channel).Enqueue
        return enqueue(gateway_pb2.EnqueueRequest(job=job), metadata=[("traceparent", PARENT)]).job.id


@pytest.mark.parametrize("kind", ["webhook", "grpc"])
def test_without_opentelemetry_every_attempt_carries_the_callers_traceparent(route):
    route.says(FAILED, SUCCESS)
    submit(route.stage.bridge, route)
    assert [d.headers["traceparent"] for d in route.wait_for(2)] == [PARENT, PARENT]


def test_spans_link_the_caller_to_each_attempt_and_are_flushed_at_exit(stage, collector):
    routes = [stage.add(kind, kind) for kind in ("webhook", "grpc")]
    bridge = stage.start(env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "jobs"})
    for route in routes:
        route.says(FAILED, SUCCESS)
        submit(bridge, route)
        route.wait_for(2)
    assert bridge.stop() == 0

    spans = [span for batch in collector.batches for scope in batch.scope_spans for span in scope.spans]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    for route in routes:
        (sent,) = [span for span in spans if span.name == f"send {route.name}"]
        attempts = [span for span in spans if span.name == f"process {route.name}"]
        assert sent.parent_span_id.hex() == CALLER
        assert [(s.parent_span_id, s.status.code) for s in attempts] == [(sent.span_id, 2), (sent.span_id, 0)]
        parents = [delivery.headers["traceparent"].split("-")[1:3] for delivery in route.deliveries]
        assert parents == [[TRACE, span.span_id.hex()] for span in attempts]
    resource = {item.key: item.value.string_value for item in collector.batches[0].resource.attributes}
    assert resource["service.name"] == "jobs"
    assert "private" not in str(collector.batches)


def test_an_unknown_exporter_stops_the_start_and_is_named(tmp_path, redis):
    (tmp_path / "bridge.toml").write_text(to_toml({"redis": redis.url, "http": "127.0.0.1:0"}))
    ran = run_command("serve", "--role", "worker", cwd=tmp_path, env={"OTEL_TRACES_EXPORTER": "oltp"})
    assert ran.returncode == 2
    assert "oltp" in ran.stderr
