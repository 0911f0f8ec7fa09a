import json

import pytest

from tests.worker.stage import Stage


@pytest.fixture
def stage(tmp_path):
    """For a test that starts, stops or kills processes of its own."""
    with Stage(tmp_path) as stage:
        yield stage
        stage.check_clean()


@pytest.fixture(scope="module")
def shared_stage(request, tmp_path_factory):
    """One service for a module, with a route for each test that asks for `route`."""
    with Stage(tmp_path_factory.mktemp("stage")) as stage:
        stage.route_of_test = {}
        for number, test in enumerate(request.session.items):
            if test.path == request.path and "route" in test.fixturenames:
                name, params = f"r{number}", test.callspec.params if hasattr(test, "callspec") else {}
                options = getattr(test.function, "route_options", {}) | params.get("options", {})
                options = json.loads(json.dumps(options).replace("{name}", name))
                stage.route_of_test[test.nodeid] = stage.add(params.get("kind", "webhook"), name, **options)
        raw_queues = [f"{name}.raw" for name in stage.routes]
        stage.bridge = stage.start(raw_queues=raw_queues)
        if any(route.kind == "python" for route in stage.routes.values()):
            stage.start(python=True, raw_queues=raw_queues)
        yield stage
        stage.check_clean()


@pytest.fixture
def kind():
    """The kind of target, where a test names no others."""
    return "webhook"


@pytest.fixture
def route(request, shared_stage, kind):
    return shared_stage.route_of_test[request.node.nodeid]
