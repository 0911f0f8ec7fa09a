"""The gateway while Redis is away."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from bridge.store.ticket import Ticket
from bridge.v1 import gateway_pb2, gateway_pb2_grpc
from tests.gateway.callers import GrpcCaller, HttpCaller, job, refusal
from tests.harness.waiting import until

HEALTH = health_pb2.HealthCheckResponse


def test_both_protocols_answer_503_and_recover(serve, redis, exits):
    bridge = serve("gateway")
    callers = http, rpc = HttpCaller(bridge.url), GrpcCaller(bridge.grpc_address)
    for caller in callers:
        exits.callback(caller.close)
        caller.enqueue(job())
    health = health_pb2_grpc.HealthStub(rpc.channel)
    watch = health.Watch(health_pb2.HealthCheckRequest(), timeout=90)
    assert next(watch).status == HEALTH.SERVING

    redis.kill()
    calls = [(c.enqueue, job()) for c in callers] + [(c.batch, [job()], True) for c in callers]
    calls += [(c.look_up, "1") for c in callers] + [(c.cancel, "1") for c in callers]
    with ThreadPoolExecutor(len(calls)) as pool:
        refusals = list(pool.map(lambda call: refusal(*call), calls))
    assert {(refused.status, refused.retry_after) for refused in refusals} == {(503, "1")}
    assert next(watch).status == HEALTH.NOT_SERVING
    assert health.Check(health_pb2.HealthCheckRequest()).status == HEALTH.NOT_SERVING
    assert [http.client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]

    redis.start()
    assert next(watch).status == HEALTH.SERVING
    until(lambda: http.client.get("/readyz").status_code == 200)
    for caller in callers:
        caller.enqueue(job())
    assert len(redis.queue("plain")) == 2


def test_callers_with_no_token_do_not_learn_where_redis_is(serve, redis, exits):
    bridge = serve("gateway")
    redis.kill()
    token = Ticket("a", "a", "1", "a").token
    replies = [bridge.http.get("/readyz"), bridge.http.post(f"/v1/deliveries/{token}/heartbeat")]
    stub = gateway_pb2_grpc.GatewayServiceStub(
        exits.enter_context(grpc.insecure_channel(bridge.grpc_address))
    )
    with pytest.raises(grpc.RpcError) as refused:
        stub.Heartbeat(gateway_pb2.HeartbeatRequest(token=token))

    assert [reply.status_code for reply in replies] == [503, 503]
    assert refused.value.code() is grpc.StatusCode.UNAVAILABLE
    for text in (*(reply.text for reply in replies), refused.value.details()):
        assert "Redis does not answer" in text
        assert str(redis.port) not in text
