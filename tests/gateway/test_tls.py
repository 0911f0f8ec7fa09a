"""TLS and client certificates, on both listeners."""

import contextlib
import ssl

import grpc
import httpx
import pytest
import trustme

from tests.gateway.callers import GrpcCaller, HttpCaller, job, refusal
from tests.gateway.sites import TOKENS, running_site, token
from tests.harness.service import run_command, to_toml

SERVERS, CLIENTS = trustme.CA(), trustme.CA()
NO_CONNECTION = (httpx.TransportError, grpc.RpcError)


def files(folder):
    leaf = SERVERS.issue_cert("127.0.0.1")
    blobs = {"cert": leaf.cert_chain_pems[0], "key": leaf.private_key_pem, "client_ca": CLIENTS.cert_pem}
    for name, blob in blobs.items():
        # As saved on Windows.
        (folder / name).write_bytes(blob.bytes().replace(b"\n", b"\r\n"))
    return {name: str(folder / name) for name in blobs}


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    tls = files(folder)
    del tls["client_ca"]
    with running_site(folder, tokens=TOKENS, tls=tls) as site:
        yield site


@pytest.fixture(scope="module")
def mutual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mutual-tls")
    with running_site(folder, tokens=TOKENS, tls=files(folder)) as site:
        yield site


@pytest.fixture
def connect_securely(protocol, exits):
    def connect(site, issuer=None, secret=token("app")):  # noqa: B008
        site.clear()
        leaf = issuer and issuer.issue_cert("client.example")
        if protocol == "http":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            SERVERS.configure_trust(context)
            if leaf:
                leaf.configure_cert(context)
            caller = HttpCaller(site.bridge.url, secret, context)
        else:
            pair = (leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()) if leaf else ()
            credentials = grpc.ssl_channel_credentials(SERVERS.cert_pem.bytes(), *pair)
            caller = GrpcCaller(site.bridge.grpc_address, secret, credentials)
        return exits.enter_context(contextlib.closing(caller))

    return connect


def test_jobs_go_in_over_tls(secure, connect_securely):
    caller = connect_securely(secure)
    caller.enqueue(job())
    caller.batch([job(args=["x" * 500_000])] * 4)
    assert len(secure.redis.queue("plain")) == 5


def test_plain_text_is_not_served(secure, protocol):
    secure.clear()
    bridge, secret = secure.bridge, token("app")
    caller = (
        HttpCaller(f"http://{bridge.address}", secret)
        if protocol == "http"
        else GrpcCaller(bridge.grpc_address, secret)
    )
    with contextlib.closing(caller), pytest.raises(NO_CONNECTION):
        caller.enqueue(job())
    assert not secure.written()


@pytest.mark.parametrize("issuer", [None, SERVERS], ids=["none", "another CA's"])
def test_a_client_without_the_right_certificate_is_kept_out(mutual, connect_securely, issuer):
    with pytest.raises(NO_CONNECTION):
        connect_securely(mutual, issuer).enqueue(job())
    assert not mutual.written()


def test_a_client_needs_its_certificate_and_its_token(mutual, connect_securely):
    assert refusal(connect_securely(mutual, CLIENTS, secret=None).enqueue, job()).status == 401
    connect_securely(mutual, CLIENTS).enqueue(job())
    assert len(mutual.redis.queue("plain")) == 1


def test_a_key_that_does_not_fit_the_certificate_is_a_configuration_error(tmp_path, redis):
    config = {"redis": redis.url, "anonymous": True, "http": "127.0.0.1:0", "grpc": "127.0.0.1:0"}
    (tmp_path / "bridge.toml").write_text(to_toml(config | {"tls": files(tmp_path)}))
    SERVERS.issue_cert("127.0.0.1").private_key_pem.write_to_path(tmp_path / "key")
    result = run_command("serve", cwd=tmp_path)
    assert result.returncode == 2
    assert "tls" in result.stderr
    assert "private key of `cert`" in result.stderr
