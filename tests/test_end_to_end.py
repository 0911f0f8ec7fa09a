import json

import grpc

from bridge.v1 import gateway_pb2, gateway_pb2_grpc
from tests.harness.waiting import until
from tests.harness.workers import GrpcWorker


def test_jobs_from_http_grpc_and_redis_reach_both_kinds_of_worker(serve, redis, webhook, grpc_worker):
    bridge = serve(routes={"hook": {"target": webhook.url}, "rpc": {"target": grpc_worker.url}})
    with grpc.insecure_channel(bridge.grpc_address) as channel:
        for queue in ("hook", "rpc"):
            assert bridge.http.post("/v1/jobs", json={"queue": queue, "class": "ByHttp"}).status_code == 202
            job = gateway_pb2.Job(queue=queue, class_name="ByGrpc")
            gateway_pb2_grpc.GatewayServiceStub(channel).Enqueue(gateway_pb2.EnqueueRequest(job=job))
            redis.push(queue, '{"class":"ByRedis","args":[]}')

    classes = {"ByHttp", "ByGrpc", "ByRedis"}
    assert {json.loads(delivery.body)["class"] for delivery in webhook.wait_for(3)} == classes
    assert {delivery.body.class_name for delivery in grpc_worker.wait_for(3)} == classes
    until(lambda: redis.client.get("resque:stat:processed") == b"6")
    assert bridge.stop() == 0


def test_a_delivery_cut_off_by_sigkill_is_sent_again_under_the_same_id(serve, redis, webhook):
    routes = {"hook": {"target": webhook.url, "lease": "1s", "retry": False}}
    webhook.answer = lambda delivery: 200 if delivery.attempt > 1 else webhook.closing.wait() and 200
    doomed = serve(routes=routes)
    redis.push("hook", '{"class":"A","args":[]}')
    webhook.wait_for(1)
    doomed.kill()
    serve(routes=routes)

    first, second = webhook.wait_for(2)
    assert (second.id, second.attempt, second.body) == (first.id, 2, first.body)


def test_a_grpc_worker_that_keeps_retiring_its_connections_gets_each_job_once(serve, redis, exits):
    worker = GrpcWorker(options=[("grpc.max_connection_age_ms", 100)])
    exits.callback(worker.close)
    redis.push("rpc", *['{"class":"A","args":[]}'] * 5000)
    serve(routes={"rpc": {"target": worker.url, "retry": False, "concurrency": 32}})

    until(lambda: redis.client.get("resque:stat:processed") == b"5000", 60)
    assert redis.failed() == []
    assert len({delivery.id for delivery in worker.deliveries}) == len(worker.deliveries) == 5000
