import contextlib

import pytest


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack
