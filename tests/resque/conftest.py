import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.resque.ruby import Ruby, ruby_lacks

HERE = Path(__file__).parent


def need(missing):
    """What CI installs may be absent on a laptop, but never there."""
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)


@pytest.fixture(scope="session")
def active_job():
    """Evaluates Ruby with Active Job and the jobs of programs/active_job_app.rb, but no Resque."""
    need(ruby_lacks("active_job"))
    with Ruby("active_job_app.rb") as ruby:
        yield ruby


@pytest.fixture(scope="session")
def resque_process():
    if missing := ruby_lacks("resque"):
        pytest.skip(missing)
    with Ruby("resque_app.rb") as ruby:
        yield ruby


@pytest.fixture
def resque(resque_process, redis):
    """Evaluates Ruby with Resque and resque-web, on the test's Redis."""
    resque_process("connect(input)", redis.url)
    return resque_process


@pytest.fixture(scope="session")
def node_resque():
    """`node_resque(redis, command, input)` runs programs/node_resque.js and returns what it prints."""
    need(None if shutil.which("node") and shutil.which("npm") else "node and npm are not on PATH")
    # Several test processes may get here at once.
    with (HERE / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (HERE / "node_modules" / ".package-lock.json").exists():
            subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=HERE, check=True, timeout=300)

    def run(redis, command, input):
        program = ["node", HERE / "programs" / "node_resque.js", str(redis.port), command, json.dumps(input)]
        return json.loads(subprocess.run(program, stdout=subprocess.PIPE, check=True, timeout=60).stdout)

    return run
