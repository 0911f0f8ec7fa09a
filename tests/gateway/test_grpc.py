"""What only gRPC callers can send, and the standard services."""

import threading

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from bridge.gateway.grpc_messages import job_request, job_requests
from bridge.v1 import gateway_pb2 as pb
from tests.gateway.callers import GrpcCaller, job, refusal
from tests.harness.service import run_command, to_toml
from tests.harness.waiting import until

SERVICE = "bridge.v1.GatewayService"
ENQUEUE = f"/{SERVICE}/Enqueue"


@pytest.fixture
def stranger(site, exits):
    caller = GrpcCaller(site.bridge.grpc_address)
    exits.callback(caller.close)
    return caller


@pytest.mark.parametrize("service", ["", SERVICE])
def test_health_needs_no_token(stranger, service):
    reply = health_pb2_grpc.HealthStub(stranger.channel).Check(health_pb2.HealthCheckRequest(service=service))
    assert reply.status == reply.SERVING


def test_reflection_describes_calls_that_all_exist(rpc):
    database = ProtoReflectionDescriptorDatabase(rpc.channel)
    assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    methods = DescriptorPool(database).FindServiceByName(SERVICE).methods_by_name
    assert set(methods) == set(pb.DESCRIPTOR.services_by_name["GatewayService"].methods_by_name)
    for name in methods:
        assert refusal(rpc.call, rpc.channel.unary_unary(f"/{SERVICE}/{name}"), b"\xff").status == 400


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        ({"class_name": "Job", "run_at": {"seconds": 1_900_000_000_000}}, "/run_at"),
        ({"class_name": "Job", "delay": {"seconds": 2**62}}, "/delay"),
        ({"class_name": "Job", "raw": b"x"}, "/raw"),
        ({"raw": b"x", "track": True}, "/track"),
    ],
)
def test_a_field_that_cannot_be_used_is_named(site, rpc, fields, pointer):
    request = pb.EnqueueRequest(job=pb.Job(queue="bytes", **fields))
    assert refusal(rpc.call, rpc.stub.Enqueue, request).pointers == [pointer]
    assert not site.written()


def test_arguments_may_start_with_a_byte_order_mark(site, rpc):
    rpc.enqueue(job(args=b"\xef\xbb\xbf[\r\n1\r\n]\r\n"))
    assert site.redis.queue("plain") == [b'{"class":"Job","args":[1]}']


@pytest.mark.parametrize("option", [field.name for field in pb.Job.DESCRIPTOR.fields[3:]] + [None])
def test_a_job_reads_the_same_in_a_batch_as_alone(option):
    jobs = [pb.Job(), pb.Job(queue="q", class_name="Job", args_json="\ufeff[1]"), pb.Job(args_json="\ufeff")]
    if option:
        field = pb.Job.DESCRIPTOR.fields_by_name[option]
        # For the fields that can tell, a zero is not the same as no value.
        value = {} if field.message_type else field.default_value
        jobs.insert(1, pb.Job(**{option: value if field.has_presence else type(value)(1)}))
        assert job_request(jobs[1]) != job_request(pb.Job())
    assert job_requests(pb.EnqueueBatchRequest(jobs=jobs)) == [job_request(each) for each in jobs]


def test_the_token_is_checked_before_the_message_comes(stranger, exits):
    over = threading.Event()
    exits.callback(over.set)
    with pytest.raises(grpc.RpcError) as raised:
        stranger.channel.stream_unary(ENQUEUE)(iter(over.wait, True), timeout=20)
    assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    ("args", "headers"),
    [(["x" * (4 << 20)], {}), ([], {"padding": "x" * 17_000})],
    ids=["message", "metadata"],
)
def test_a_call_past_a_size_limit_is_refused(site, rpc, args, headers):
    with pytest.raises(grpc.RpcError) as raised:
        rpc.enqueue(job(args=args), headers)
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert not site.written()


def test_millions_of_empty_jobs_are_refused_without_being_built(serve, exits):
    bridge = serve("gateway")
    rpc = GrpcCaller(bridge.grpc_address)
    exits.callback(rpc.close)
    before = bridge.resident_mb("VmHWM")
    method = rpc.channel.unary_unary(f"/{SERVICE}/EnqueueBatch")
    assert refusal(rpc.call, method, b"\x0a\x00" * 2_000_000).status == 413
    assert bridge.resident_mb("VmHWM") - before < 150


@pytest.mark.parametrize("listener", ["http", "grpc"])
def test_a_second_gateway_on_the_same_port_exits_with_an_error(site, tmp_path, listener):
    taken = site.bridge.address if listener == "http" else site.bridge.grpc_address
    config = {"redis": site.redis.url, "anonymous": True, "http": "127.0.0.1:0", "grpc": "127.0.0.1:0"}
    (tmp_path / "bridge.toml").write_text(to_toml(config | {listener: taken}))
    result = run_command("serve", "--role", "gateway", cwd=tmp_path)
    assert result.returncode == 1
    assert f"on {taken}" in result.stderr.splitlines()[-1]


def test_stalled_calls_without_a_token_are_ended_and_shut_nobody_out(stranger):
    stall = threading.Event()
    heartbeat = stranger.channel.stream_unary(f"/{SERVICE}/Heartbeat")
    calls = [heartbeat.future(iter(stall.wait, True)) for _ in range(40)]
    until(lambda: sum(call.done() for call in calls) == 8)
    prompt = stranger.channel.unary_unary(f"/{SERVICE}/Heartbeat")
    assert refusal(stranger.call, prompt, b"").status == 410
    stall.set()
    assert (
        refusal(stranger.call, prompt, pb.HeartbeatRequest(token="x" * 70_000).SerializeToString()).status
        == 413
    )
