"""Private CAs and client certificates, for https:// and grpcs://."""

import contextlib
import ssl

import grpc
import pytest
import trustme

from tests.harness.service import run_command, to_toml
from tests.harness.workers import GrpcWorker, WebhookWorker
from tests.worker.stage import entry


def https_worker(ca, cert, mutual):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=ca.cert_pem.bytes().decode())
    cert.configure_cert(context)
    context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
    return WebhookWorker(ssl_context=context)


def grpcs_worker(ca, cert, mutual):
    pair = (cert.private_key_pem.bytes(), cert.cert_chain_pems[0].bytes())
    clients = ca.cert_pem.bytes() if mutual else None
    return GrpcWorker(credentials=grpc.ssl_server_credentials([pair], clients, mutual))


@pytest.mark.parametrize("start_worker", [https_worker, grpcs_worker])
def test_jobs_go_only_where_both_sides_trust_each_other(stage, exits, tmp_path, start_worker):
    def saved(name, *blobs):
        # As an editor on Windows would save it.
        text = b"".join(blob.bytes() for blob in blobs)
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
        return str(tmp_path / name)

    def identity(name, authority):
        cert = authority.issue_cert("bridge.test")
        return {"cert": saved(name, *cert.cert_chain_pems), "key": saved(f"{name}.key", cert.private_key_pem)}

    ca, other = trustme.CA(), trustme.CA()
    trusted = {"ca": saved("ca", ca.cert_pem)}
    cases = {
        # The worker's name, whether it wants a certificate, the route's `tls`, whether the job arrives.
        "private-ca": ("127.0.0.1", False, trusted, True),
        "bundle": ("127.0.0.1", False, {"ca": saved("bundle", other.cert_pem, ca.cert_pem)}, True),
        "mutual": ("127.0.0.1", True, trusted | identity("ours", ca), True),
        "unknown-ca": ("127.0.0.1", False, None, False),
        "other-ca": ("127.0.0.1", False, {"ca": saved("other", other.cert_pem)}, False),
        "other-name": ("other.test", False, trusted, False),
        "no-certificate": ("127.0.0.1", True, trusted, False),
        "other-certificate": ("127.0.0.1", True, trusted | identity("theirs", other), False),
    }
    workers = {}
    for name, (host, mutual, tls, _) in cases.items():
        workers[name] = exits.enter_context(contextlib.closing(start_worker(ca, ca.issue_cert(host), mutual)))
        stage.add("webhook", name, target=workers[name].url, retry=False, **({"tls": tls} if tls else {}))
    stage.start()

    for route in stage.routes.values():
        route.push(entry())
    for route in stage.routes.values():
        route.drain()
    seen = {name: (len(workers[name].deliveries), len(stage.routes[name].failed())) for name in cases}
    assert seen == {name: (1, 0) if arrives else (0, 1) for name, (*_, arrives) in cases.items()}


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
@pytest.mark.parametrize("fault", ["damaged ca", "key of another certificate"])
def test_files_that_cannot_work_stop_the_start(tmp_path, redis, scheme, fault):
    ca = trustme.CA()
    ca.issue_cert("one.test").cert_chain_pems[0].write_to_path(tmp_path / "cert")
    ca.issue_cert("two.test").private_key_pem.write_to_path(tmp_path / "key")
    (tmp_path / "ca").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    tls = {"ca": "ca"} if fault == "damaged ca" else {"cert": "cert", "key": "key"}
    routes = {"jobs": {"target": f"{scheme}://127.0.0.1:{redis.port}", "tls": tls}}
    (tmp_path / "bridge.toml").write_text(
        to_toml({"redis": redis.url, "http": "127.0.0.1:0", "routes": routes})
    )

    ran = run_command("serve", "--role", "worker", cwd=tmp_path, timeout=20)
    assert ran.returncode == 2
    assert "routes.jobs.tls" in ran.stderr
