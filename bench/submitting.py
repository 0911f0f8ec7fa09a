"""Runs in which jobs come in. They are counted in Redis."""

import json
import re
import signal
import sys

from bench.rig import HERE, IN_FLIGHT
from bridge.v1 import gateway_pb2

ARGS = [48151623, "ada@example.com", {"locale": "en", "plan": "team", "seats": 12, "trial": False}]
JOB = {"queue": "mail", "class": "Mail::Welcome", "args": ARGS}

_COUNT = """
local count = redis.call('HLEN', 'resque:bridge:v1:delayed')
for _, queue in ipairs(redis.call('SMEMBERS', 'resque:queues')) do
  count = count + redis.call('LLEN', 'resque:queue:' .. queue)
end
return count
"""
# Each @N@ in a body becomes a new number, and each @Q@ one of a thousand.
_WRK = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = %(authorization)s
local body, n = io.open("body"):read("*a"), 0
wrk.body = body
if %(varies)s then
  local function fill(kind) n = n + 1; return kind == "Q" and n %% 1000 or n end
  function request() return wrk.format(nil, nil, nil, (body:gsub("@(%%u)@", fill))) end
end
"""


def peer(rig):
    command = ["node", HERE / "peer/gateway.mjs", rig.redis.url, rig.http_port, rig.grpc_port]
    return rig.service(command, rig.http_port)


def by_http(rig, service, job=JOB, batch=None, token=None):
    body = json.dumps({"jobs": [job] * batch} if batch else job, separators=(",", ":"))
    (rig.folder / "body").write_text(body)
    varies = str(bool(re.search("@[NQ]@", body))).lower()
    (rig.folder / "load.lua").write_text(
        _WRK % {"authorization": f'"Bearer {token}"' if token else "nil", "varies": varies}
    )
    url = f"http://127.0.0.1:{rig.http_port}/v1/jobs{'/batch' if batch else ''}"
    return _under_load(
        rig, service, ["wrk", "-t1", f"-c{IN_FLIGHT}", "-d120s", "--timeout=30s", "-sload.lua", url]
    )


def by_grpc(rig, service, batch=None):
    return _under_load(rig, service, _h2load(rig, batch, 120))


def by_empty_grpc_handler(rig, *prefix):
    """Calls per second. It writes nothing, so h2load counts."""
    with (
        rig.service([*prefix, sys.executable, "-m", "bench.empty_grpc", rig.grpc_port], rig.grpc_port),
        rig.helper(
            [*_h2load(rig, None, rig.seconds), f"--warm-up-time={round(rig.warm_up * 1000)}ms"]
        ) as load,
    ):
        load.popen.wait()
        return int(re.search(r"(\d+) succeeded", load.log.read_text())[1]) / rig.seconds


def by_node(rig, service, kind, url):
    return _under_load(
        rig, service, ["node", HERE / "peer/producer.mjs", kind, url, json.dumps(JOB), IN_FLIGHT]
    )


def _h2load(rig, batch, seconds):
    args_json = json.dumps(ARGS, separators=(",", ":"))
    job = gateway_pb2.Job(queue=JOB["queue"], class_name=JOB["class"], args_json=args_json)
    request = (
        gateway_pb2.EnqueueBatchRequest(jobs=[job] * batch) if batch else gateway_pb2.EnqueueRequest(job=job)
    )
    message = request.SerializeToString()
    (rig.folder / "body").write_bytes(b"\0" + len(message).to_bytes(4) + message)
    url = f"http://127.0.0.1:{rig.grpc_port}/bridge.v1.GatewayService/Enqueue{'Batch' if batch else ''}"
    headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    return [
        "h2load",
        "-c1",
        f"-m{IN_FLIGHT}",
        f"--duration={round(seconds * 1000)}ms",
        "-d",
        "body",
        *headers,
        url,
    ]


def _under_load(rig, service, command):
    rig.redis.client.flushall()
    with service as process, rig.helper(command) as load:
        sample = rig.measure(process, lambda: load.check_alive() or rig.redis.client.eval(_COUNT, 0))
        if command[0] == "wrk":
            load.popen.send_signal(signal.SIGINT)
            load.popen.wait()
            assert "Non-2xx" not in load.log.read_text(), "some requests were refused"
    return sample
