"""What only HTTP callers can send."""

import json

import pytest

from tests.gateway.callers import job, refusal
from tests.gateway.sites import token

PRETTY = json.dumps(job(args=[1, {"é": 1.5}]), indent=2).encode()


def post(http, body, path="/v1/jobs", **options):
    return http.call("POST", path, 202, content=body, **options)


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain; charset=latin1"])
@pytest.mark.parametrize(("path", "shape"), [("/v1/jobs", b"%b"), ("/v1/jobs/batch", b'{"jobs": [%b]}')])
def test_a_body_saved_on_windows_reads_as_a_clean_one(site, http, content_type, path, shape):
    body = b"\xef\xbb\xbf" + (shape % PRETTY + b"\n").replace(b"\n", b"\r\n")
    post(http, body, path, headers={"content-type": content_type})
    assert site.redis.queue("plain") == ['{"class":"Job","args":[1,{"é":1.5}]}'.encode()]


def test_a_problem_has_the_standard_form(site):
    headers = {"authorization": f"Bearer {token('app')}"}
    response = site.bridge.http.post("/v1/jobs", json=job(dealy=5), headers=headers)
    detail = "unknown field `dealy`; did you mean `delay`?"
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json() == {
        "type": "about:blank",
        "title": "Unprocessable Content",
        "status": 422,
        "detail": detail,
        "errors": [{"pointer": "/dealy", "detail": detail}],
    }


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"run_at": 1900000000}, "2030-01-31T09:00:00Z"),
        ({"run_at": "2030-01-31T09:00:00"}, "2030-01-31T09:00:00Z"),
        ({"run_at": "2030-02-31T09:00:00Z"}, "2030-01-31T09:00:00Z"),
        ({"delay": "soon"}, '"30s"'),
        ({"delay": True}, '"30s"'),
        ({"delay": b"1e400"}, "out of range"),
        ({"delay": b'{"a":[1e400]}'}, "out of range"),
        ({"max_attempts": 1.5}, "whole number"),
        ({"max_attempts": "3"}, "whole number"),
        ({"track": "yes"}, "bool"),
        ({"class": 5}, "str"),
        ({"idempotency_key": ""}, "1 to 255"),
        ({"target": "http://127.0.0.1/"}, "unknown field"),
        ({"Queue": "plain"}, "did you mean `queue`"),
    ],
    ids=str,
)
def test_a_field_in_the_wrong_form_is_named_with_the_right_one(site, http, fields, cause):
    fields, (name,) = job(queue="routed") | fields, fields
    for refused, place in [
        (refusal(http.enqueue, fields), ""),
        (refusal(http.batch, [job(), fields]), "/jobs/1"),
    ]:
        assert (refused.status, refused.pointers) == (422, [f"{place}/{name}"])
        assert cause in refused.detail
    assert not site.written()


@pytest.mark.parametrize(
    "fields",
    [{"delay": "1H"}, {"delay": " 60 m "}, {"delay": "3600"}, {"run_at": "2035-01-31 09:00:00z"}],
    ids=str,
)
def test_times_may_be_typed_loosely(site, http, fields):
    http.enqueue(job(**fields))
    assert site.redis.client.hlen("resque:bridge:v1:delayed") == 1


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v1/jobs", b"", 400, "empty"),
        ("/v1/jobs", b"class=Job&queue=plain", 400, "not valid JSON"),
        ("/v1/jobs", PRETTY + PRETTY, 400, "trailing"),
        ("/v1/jobs", PRETTY.decode().encode("utf-16"), 400, "UTF-8"),
        ("/v1/jobs", b'{"class":"\xfc"}', 400, "0xFC"),
        ("/v1/jobs", b'{"\xfc":1}', 400, "0xFC"),
        ("/v1/jobs", b"[%b]" % PRETTY, 422, "JSON object"),
        ("/v1/jobs?delay=1h", PRETTY, 422, "query string"),
        ("/v1/queues/bytes/raw?delay=1h", b"x", 422, "query string"),
        ("/v1/jobs/batch", PRETTY, 422, "unknown field `class`"),
        ("/v1/jobs/batch", b"{}", 422, "`jobs`"),
        ("/v1/jobs/batch", b'{"jobs": {}}', 422, "expected `array`"),
        ("/v1/jobs/batch", b'{"jobs": [null]}', 422, "JSON object"),
        ("/v1/jobs/", PRETTY, 404, "/openapi.json"),
        ("/healthz", b"", 405, "/openapi.json"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_request_that_is_no_job_says_why(site, http, path, body, status, cause):
    refused = refusal(post, http, body, path)
    assert refused.status == status
    assert cause in refused.detail
    assert not site.written()


@pytest.mark.parametrize("moment", ["2040-01-01T05:30:00+0530", "2039-12-31 23:00:00 -0100"])
def test_an_offset_may_be_written_as_strftime_writes_it(site, http, moment):
    http.enqueue(job(queue="routed", expires_at=moment))
    assert json.loads(*site.redis.queue("routed"))["bridge"]["expires_at"] == 2208988800


def test_a_million_tiny_jobs_are_refused_without_being_built(serve):
    bridge = serve("gateway", grpc=False)
    before = bridge.resident_mb("VmHWM")
    for item in (b"{}", b"1"):
        response = bridge.http.post(
            "/v1/jobs/batch", content=b'{"jobs":[%b]}' % b",".join([item] * 1_300_000)
        )
        assert response.status_code == 413
    assert bridge.resident_mb("VmHWM") - before < 40
