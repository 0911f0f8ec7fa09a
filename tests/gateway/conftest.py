import pytest

from tests.gateway.callers import GrpcCaller, HttpCaller
from tests.gateway.sites import TOKENS, running_site, token

WELCOME = {
    "type": "array",
    "prefixItems": [
        {"type": "integer", "minimum": 1},
        {"type": "object", "properties": {"a/b": {"type": "string", "format": "email"}}},
    ],
    "minItems": 1,
}
CLASSES = {
    "*Numbers": {"schema": {"type": "array", "items": {"type": "number"}}},
    "Any::Numbers": {"queue": "any"},
    "Mail::Welcome": {"queue": "mail", "schema": WELCOME},
    "RailsJob": {"active_job": True},
}


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory):
    # It runs no routes, so a routed queue's entries stay to be looked at and the target is never called.
    with running_site(
        tmp_path_factory.mktemp("gateway"),
        tokens=TOKENS,
        classes=CLASSES,
        raw_queues=["bytes"],
        routes={"routed": {"target": "http://127.0.0.1:9/never"}},
    ) as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    assert not shared_site.redis.leaked_keys()
    shared_site.clear()


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def connect(protocol, exits):
    """`connect(bridge, name)` gives a caller with that token, over each protocol in turn."""

    def connect(bridge, name=None):
        kind, address = (HttpCaller, bridge.url) if protocol == "http" else (GrpcCaller, bridge.grpc_address)
        caller = kind(address, name and token(name))
        exits.callback(caller.close)
        return caller

    return connect


@pytest.fixture
def caller(site, connect):
    return connect(site.bridge, "app")


@pytest.fixture
def http(site, exits):
    caller = HttpCaller(site.bridge.url, token("app"))
    exits.callback(caller.close)
    return caller


@pytest.fixture
def rpc(site, exits):
    caller = GrpcCaller(site.bridge.grpc_address, token("app"))
    exits.callback(caller.close)
    return caller
