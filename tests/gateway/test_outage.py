"""The gateway while Redis is away."""

from concurrent.futures import ThreadPoolExecutor

from grpc_health.v1 import health_pb2, health_pb2_grpc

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
