import json
from datetime import UTC, datetime

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.gateway.active_job import plain_arguments, wrap
from bridge.v1 import gateway_pb2, gateway_pb2_grpc
from tests.harness.redis_server import RedisServer
from tests.harness.service import Bridge
from tests.harness.waiting import until
from tests.resque.ruby import WRAPPER

USER = {"_aj_globalid": "gid://app/User/1"}
SYMBOL = {"_aj_serialized": "ActiveJob::Serializers::SymbolSerializer", "value": "admin"}
CLASSES = {
    "ReportJob": {"active_job": True, "queue": "reports"},
    "CountJob": {"active_job": True, "schema": {"items": {"type": "integer"}}},
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("active-job")
    redis = RedisServer(folder)
    try:
        bridge = Bridge(folder, {"redis": redis.url, "anonymous": True, "classes": CLASSES})
        yield bridge, redis
        bridge.close()
    finally:
        redis.kill()


@pytest.fixture
def submit(shared):
    """Sends a job, or JSON text. Returns the response and the entry that was written, if any."""
    bridge, redis = shared

    def send(job):
        response = bridge.http.post("/v1/jobs", content=job if isinstance(job, str) else json.dumps(job))
        entry = redis.client.lpop("resque:queue:reports")
        return response, entry and entry.decode()

    return send


def wrapped(job_class, arguments):
    return {"queue": "reports", "class": WRAPPER, "args": [{"job_class": job_class, "arguments": arguments}]}


@pytest.mark.parametrize(
    ("fields", "in_ruby"),
    [
        ({}, ""),
        ({"args": [2**70, 1.0, "é", None, [], [True]]}, '2**70, 1.0, "é", nil, [], [true]'),
        ({"args": [{}, {"b": {"c": [{}]}, "a": 1}]}, '{}, {"b" => {"c" => [{}]}, "a" => 1}'),
        ({"args": [USER, {"owners": [USER]}]}, 'User.new(1), {"owners" => [User.new(1)]}'),
        ({"kwargs": {"urgent": True}}, "urgent: true"),
        ({"args": [1], "kwargs": {}}, "1"),
        (
            {"args": [{"a": 1}], "kwargs": {"to": USER, "with": {"k": {}}}},
            '{"a" => 1}, to: User.new(1), with: {"k" => {}}',
        ),
        ({"args": ["_aj_serialized", '_aj_x":', "{}"]}, """'_aj_serialized', '_aj_x":', '{}'"""),
    ],
)
def test_a_job_is_written_as_the_library_writes_it_and_runs(active_job, submit, fields, in_ruby):
    response, entry = submit({"class": "ReportJob", **fields})
    assert response.status_code == 202, response.text
    (ours,) = json.loads(entry)["args"]
    theirs = active_job(f"ReportJob.new({in_ruby}).serialize")

    assert json.loads(entry)["class"] == WRAPPER
    assert ours["job_id"] == response.json()["id"]
    assert abs(datetime.now(UTC) - datetime.fromisoformat(ours["enqueued_at"])).total_seconds() < 60
    # A null locale is the application's default.
    differing = {key: theirs[key] for key in ("job_id", "enqueued_at", "locale")}
    assert json.dumps(ours | differing) == json.dumps({key: theirs[key] for key in ours})
    assert {key for key, value in theirs.items() if value is not None} <= ours.keys()
    expected = active_job(f"ReportJob.new.perform({in_ruby}).inspect")
    assert active_job("perform_entry(input).inspect", entry) == expected


def test_keywords_and_records_come_over_grpc_too(active_job, shared):
    bridge, redis = shared
    job = gateway_pb2.Job(class_name="ReportJob", args_json=json.dumps([USER]), kwargs='{"copies": 2}')
    with grpc.insecure_channel(bridge.grpc_address) as channel:
        gateway_pb2_grpc.GatewayServiceStub(channel).Enqueue(gateway_pb2.EnqueueRequest(job=job))
    entry = redis.client.lpop("resque:queue:reports").decode()

    assert active_job("perform_entry(input) == [[User.new(1)], { copies: 2 }]", entry)


tricky_text = st.lists(st.sampled_from(["_aj_", '"', "\\", ":", "{", "}", "é"]), max_size=4).map("".join)
plain_keys = tricky_text.filter(lambda key: not key.startswith("_aj_"))
plain_values = st.recursive(
    st.none() | st.integers() | tricky_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(plain_keys, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.lists(plain_values, max_size=3), st.dictionaries(plain_keys, plain_values, max_size=2))
def test_any_plain_arguments_reach_perform_unchanged(active_job, args, kwargs):
    def compact(value):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()

    text = wrap("ReportJob", "reports", "id", compact(args), (compact(kwargs), kwargs), 0).decode()

    assert active_job("perform_entry(input)", f'{{"args":{text}}}') == [args, kwargs]
    assert plain_arguments(json.loads(text)) == args


@pytest.mark.parametrize(
    "fields",
    [
        f'"args":[{json.dumps(SYMBOL)}]',
        f'"args":[[{{"deep":[{json.dumps(SYMBOL)}]}}]]',
        r'"args":[{"\u005faj_serialized" : "X"}]',
        '"args":[{"a":1,"_aj_symbol_keys":["a"]}]',
        '"args":[{"_aj_hash_with_indifferent_access":true}]',
        '"args":[{"_aj_globalid":"gid://app/User/1","more":1}]',
        '"args":[{"_aj_globalid":"User"}]',
        f'"args":[{{"_aj_globalid":{json.dumps(SYMBOL)}}}]',
        f'"kwargs":{json.dumps(USER)}',
        f'"kwargs":{{"role":{json.dumps(SYMBOL)}}}',
        '"kwargs":{"_aj_ruby2_keywords":[]}',
    ],
)
def test_markers_are_refused(submit, fields):
    response, entry = submit(f'{{"class":"ReportJob",{fields}}}')

    assert (response.status_code, entry) == (422, None)
    assert "reserved by Active Job" in response.json()["detail"]


@pytest.mark.parametrize(
    "argument",
    [
        SYMBOL,
        {"role": [SYMBOL], "_aj_ruby2_keywords": ["role"]},
        {"_aj_symbol_keys": [SYMBOL]},
        {"_aj_hash_with_indifferent_access": SYMBOL},
        {"_aj_symbol_keys": [], "_aj_ruby2_keywords": []},
    ],
)
def test_markers_are_refused_inside_the_wrapper_class(submit, argument):
    response, entry = submit(wrapped("ReportJob", [argument]))

    assert (response.status_code, entry) == (422, None)
    assert "reserved by Active Job" in response.json()["detail"]


def test_markers_are_refused_inside_the_wrapper_for_a_class_that_is_not_configured(submit):
    response, entry = submit(wrapped("OtherJob", [SYMBOL]))

    assert (response.status_code, entry) == (422, None)


def test_a_job_that_the_library_wrapped_is_taken_as_it_is(active_job, submit):
    data = active_job("ReportJob.new(User.new(1), { a: 1 }, {}.with_indifferent_access, to: 2).serialize")
    _, entry = submit({"queue": "reports", "class": WRAPPER, "args": [data]})

    assert json.loads(entry) == {"class": WRAPPER, "args": [data]}


def test_the_schema_sees_plain_arguments_however_the_job_comes(submit):
    direct = {"queue": "reports", "class": "CountJob"}

    assert submit(direct | {"args": [1], "kwargs": {"unit": "kg"}})[0].status_code == 202
    assert submit(wrapped("CountJob", [1, {"unit": "kg", "_aj_ruby2_keywords": ["unit"]}]))[0].is_success
    assert submit(direct | {"args": ["1"]})[0].status_code == 422
    assert submit(wrapped("CountJob", ["1"]))[0].status_code == 422


def test_keywords_are_refused_for_other_classes(submit):
    response, _ = submit({"queue": "reports", "class": "Archive", "kwargs": {"a": 1}})

    assert response.status_code == 422
    assert "active_job = true" in response.json()["detail"]


def test_a_route_forwards_a_wrapped_job_unchanged_and_logs_its_inner_class(active_job, serve, redis, webhook):
    data = active_job('ReportJob.new(User.new(1), :symbol, note: "private").serialize')
    entry = json.dumps({"class": WRAPPER, "args": [data]}).encode()
    webhook.answer = lambda delivery: 422
    bridge = serve(routes={"reports": {"target": webhook.url}})
    redis.push("reports", entry)

    assert webhook.wait_for(1)[0].body == entry
    assert until(redis.failed)[0]["payload"] == json.loads(entry)
    assert until(lambda: [line["class"] for line in bridge.logs() if "class" in line]) == ["ReportJob"]
    assert "private" not in bridge.log_text
