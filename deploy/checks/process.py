"""Runs the built image's command on loopback, as a deployment file would start it."""

import contextlib
import json
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from image import Image

_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
_READ_CONFIG = """
import json
from bridge.config.load import load_config
c = load_config()
print(json.dumps({"grace": float(c.shutdown_grace), "http": str(c.http), "grpc": str(c.grpc)}))
"""


@dataclass
class Service:
    address: str
    #: What the real loader made of the configuration: `grace`, `http` and `grpc`.
    config: dict

    def request(self, path: str, token: str = "", body: bytes | None = None) -> str:
        """Raises unless the answer is a success."""
        headers = {"authorization": f"Bearer {token}"} if token else {}
        with _open(
            urllib.request.Request(f"http://{self.address}{path}", body, headers), timeout=30
        ) as reply:
            return reply.read().decode()


@contextlib.contextmanager
def redis(folder: Path, command: Sequence[str]) -> Iterator[str]:
    socket = folder / "redis.sock"
    options = ["--port", "0", "--unixsocket", socket]
    with subprocess.Popen([*command, *options], cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            while not socket.exists():
                assert process.poll() is None, f"{command} exited"
                time.sleep(0.05)
            yield f"unix://{socket}"
        finally:
            process.terminate()


@contextlib.contextmanager
def serving(image: Image, command: Sequence[str], config: str, env: Mapping[str, str]) -> Iterator[Service]:
    image.path("bridge.toml").write_text(config)
    options = {"cwd": image.path("."), "env": image.env | dict(env), "text": True}
    loaded = json.loads(subprocess.check_output(["python", "-c", _READ_CONFIG], **options))
    loopback = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]
    with subprocess.Popen([*command, *loopback], stderr=subprocess.PIPE, **options) as process:
        try:
            first = process.stderr.readline()
            assert '"listening"' in first, f"{command}: {first}"
            yield Service(json.loads(first)["http"], loaded)
        finally:
            process.terminate()
        assert process.wait(loaded["grace"] + 5) == 0, f"{command}: {process.stderr.read()}"
