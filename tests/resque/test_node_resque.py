import json

import grpc

from bridge.v1 import gateway_pb2, gateway_pb2_grpc
from tests.harness.waiting import until

ARGS = [7, 1.5, "naïve ☃ 🎉", None, [], {"b": {}, "a": True}]


def test_a_worker_runs_jobs_from_http_and_grpc_and_delayed_ones(node_resque, serve, redis):
    bridge = serve()
    job = {"queue": "archive", "class": "Archive"}
    bridge.http.post("/v1/jobs", json=job | {"args": ARGS}).raise_for_status()
    with grpc.insecure_channel(bridge.grpc_address) as channel:
        message = gateway_pb2.Job(queue="archive", class_name="Archive", args_json='["grpc"]')
        gateway_pb2_grpc.GatewayServiceStub(channel).Enqueue(gateway_pb2.EnqueueRequest(job=message))
    bridge.http.post("/v1/jobs", json=job | {"delay": "200ms"}).raise_for_status()

    assert node_resque(redis, "work", {"queue": "archive", "count": 3}) == [ARGS, ["grpc"], []]
    assert redis.failed() == []


def test_a_route_delivers_its_job_byte_for_byte(node_resque, serve, redis, webhook):
    node_resque(redis, "enqueue", {"queue": "images", "args": ARGS})
    (entry,) = redis.queue("images")
    serve(routes={"images": {"target": webhook.url}})

    assert webhook.wait_for(1)[0].body == entry
    assert json.loads(entry) == {"class": "Resize", "queue": "images", "args": ARGS}


def test_it_reads_and_retries_a_buried_job(node_resque, serve, redis, webhook):
    webhook.answer = lambda delivery: 422 if len(webhook.deliveries) == 1 else 200
    serve(routes={"images": {"target": webhook.url}})
    node_resque(redis, "enqueue", {"queue": "images", "args": ARGS})
    until(redis.failed)

    (failed,) = node_resque(redis, "retryFailed", None)

    assert (failed["queue"], failed["exception"]) == ("images", "Bridge::Aborted")
    assert json.loads(webhook.wait_for(2)[1].body)["args"] == ARGS
    assert redis.failed() == []
