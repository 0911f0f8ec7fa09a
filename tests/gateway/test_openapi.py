"""/openapi.json against the service that it describes."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files

import jsonschema_rs
import msgspec
import pytest
import schemathesis
from hypothesis import given

from bridge import service
from bridge.admin.api import RetryNow
from bridge.admin.failed import Bulk, FailedJob, FailedPage
from bridge.config.model import Config
from bridge.gateway.request import JobRequest
from bridge.gateway.submission import Receipt
from bridge.store.failed_changes import Progress
from bridge.store.overview import QueueStatus, RouteStatus, Status
from bridge.store.tracking import JobStatus
from tests.gateway.callers import HttpCaller, Refused, job
from tests.gateway.json_texts import ARGUMENTS
from tests.gateway.sites import TOKENS, running_site, token

DOCUMENT = json.loads((files("bridge.admin") / "openapi.json").read_text())
SCHEMAS = DOCUMENT["components"]["schemas"]

# What Resque does to a job that fails, and resque-web to its entry.
FAIL_IN_RUBY = """
lines = STDIN.binmode.readlines
lines.each do |line|
  payload = JSON.parse(line.force_encoding("UTF-8"))
  entry = JSON.parse(JSON.generate({"payload" => payload, "backtrace" => []}))
  abort "changed: #{line}" unless entry["payload"] == payload
end
puts lines.size
"""


def test_it_is_valid_openapi():
    schemathesis.openapi.from_dict(DOCUMENT).validate()
    for schema in SCHEMAS.values():
        jsonschema_rs.meta.validate(schema)


async def test_it_lists_exactly_the_apps_routes(monkeypatch):
    apps = []
    monkeypatch.setattr(service, "HttpListener", lambda app, *_: apps.append(app))
    service.Service(Config(anonymous=True, grpc=None), "gateway")
    served = {(method, route.path) for route in apps[0].routes for method in route.methods - {"HEAD"}}
    assert {(method.upper(), path) for path, item in DOCUMENT["paths"].items() for method in item} == served


@pytest.mark.parametrize(
    "kind",
    [
        JobRequest,
        Receipt,
        JobStatus,
        Status,
        RouteStatus,
        QueueStatus,
        RetryNow,
        FailedJob,
        FailedPage,
        Bulk,
        Progress,
    ],
)
def test_its_schemas_have_the_fields_that_the_code_has(kind):
    described = SCHEMAS[kind.__name__.removesuffix("Request")]["properties"]
    assert set(described) == {field.encode_name for field in msgspec.structs.fields(kind)}


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    """A service after schemathesis has run against it, and how the run ended."""
    folder = tmp_path_factory.mktemp("schemathesis")
    routes = {"routed": {"target": "http://127.0.0.1:9/never"}}
    # Without these, generated requests would seldom get past a missing queue or route.
    (folder / "schemathesis.toml").write_text(
        '[parameters]\n"path.route" = "routed"\n"path.queue" = "bytes"\n'
    )
    config = {
        "tokens": TOKENS,
        "routes": routes,
        "raw_queues": ["bytes"],
        "classes": {"*": {"queue": "routed"}},
    }
    with running_site(folder, grpc=False, **config) as site:
        failed = {
            "failed_at": "2027/01/05 07:00:00 UTC",
            "payload": {"class": "Job", "args": []},
            "queue": "a",
        }
        site.redis.client.rpush("resque:failed", json.dumps(failed), "{")
        described = ("status_code", "content_type", "response_schema", "response_headers")
        checks = ",".join(["not_a_server_error", "ignored_auth", *(f"{n}_conformance" for n in described)])
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{site.bridge.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {token('admin')}", "--checks", checks, "--seed", "1"]
        command += [
            "--max-examples",
            os.environ.get("FUZZ_EXAMPLES", "15"),
            "--phases",
            "examples,coverage,fuzzing",
        ]
        command += ["--generation-database", "none", "--suppress-health-check", "all", "--no-color"]
        environment = os.environ | {"NO_PROXY": "*"}
        yield (
            site,
            subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900),
        )


def test_generated_requests_get_the_answers_that_it_describes(fuzzed):
    site, run = fuzzed
    assert run.returncode == 0, run.stdout + run.stderr
    assert site.redis.queue("routed")


def test_a_parameter_with_no_name_is_refused(serve):
    assert serve("gateway", grpc=False).http.get("/v1/admin/failed?=x").status_code == 422


def test_ruby_can_fail_every_job_that_was_accepted(fuzzed, exits):
    if not shutil.which("ruby") and "CI" not in os.environ:
        pytest.skip("ruby is not installed")
    site, _ = fuzzed
    caller = HttpCaller(site.bridge.url, token("app"))
    exits.callback(caller.close)
    given(ARGUMENTS)(lambda texts: caller.enqueue(job(args=texts[0])) and None)()
    caller.enqueue(job(args=b"[" * 64 + b"]" * 64))
    # Where two parsers might disagree on what overflows.
    for number in (
        b"1.7976931348623158e308",
        b"1.7976931348623159e308",
        b"1.797693134862315807e308",
        b"1.7976931348623158079372897140530341507993413271003782693617377898044496829276475e308",
        b"1e-400",
        b"0e99999999999999999999",
        b"1" + b"0" * 2000 + b"e-1990",
        b"1" * 2000 + b"." + b"1" * 2000 + b"e-1700",
        b"1" + b"0" * 30_000 + b"e-29990",
        b"0." + b"0" * 30_000 + b"1e30001",
        b"0." + b"0" * 400 + b"1e700",
    ):
        with contextlib.suppress(Refused):
            caller.enqueue(job(args=b"[%b]" % number))

    client = site.redis.client
    entries = [record.split(b" ", 2)[2] for record in client.hvals("resque:bridge:v1:delayed")]
    for queue in client.smembers("resque:queues") - {b"bytes"}:
        entries += site.redis.queue(queue.decode())
    ruby = subprocess.run(
        ["ruby", "-W0", "-rjson", "-e", FAIL_IN_RUBY], input=b"\n".join(entries), capture_output=True
    )
    assert ruby.returncode == 0, ruby.stderr
    assert int(ruby.stdout) == len(entries) > 100
