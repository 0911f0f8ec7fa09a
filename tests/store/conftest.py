import contextlib
from pathlib import Path

import pytest

from bridge.config.load import build_config
from bridge.store.store import Store
from tests.store.proxy import Proxy
from tests.store.replicas import Node


@pytest.fixture
async def open_store():
    """`await open_store(url, **settings)` gives a store in the test's own process."""
    async with contextlib.AsyncExitStack() as stack:

        def open_(url, **settings):
            return stack.enter_async_context(Store(build_config({"redis": url, **settings}, Path())))

        yield open_


@pytest.fixture
def proxy(redis):
    with contextlib.closing(Proxy(redis.port)) as opened:
        yield opened


@pytest.fixture
def node(tmp_path_factory, exits):
    """`node(*options)` starts another redis-server."""

    def start(*options, **security):
        server = Node(tmp_path_factory.mktemp("node"), *options, **security)
        exits.callback(server.kill)
        return server

    return start
