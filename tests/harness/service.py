"""The service and its commands, as real processes."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.harness.waiting import until

COMMAND = [sys.executable, "-m", "bridge"]


def environment(**more):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("BRIDGE_", "OTEL_"))}
    return kept | more


def run_command(*arguments, cwd, env=None, input=None, timeout=60):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command,
        cwd=cwd,
        env=environment(**env or {}),
        input=input,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def resident_mb(process, field="VmRSS"):
    """`VmHWM` gives the peak."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def to_toml(config):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(v)}" for key, v in item.items()) + "}"
        if isinstance(item, list):
            return "[" + ", ".join(map(value, item)) + "]"
        return json.dumps(item, ensure_ascii=False)

    return "".join(f"{key} = {value(item)}\n" for key, item in config.items())


class Bridge:
    """`resque-bridge serve` with `config` (a dict), on ports that the system picks unless it names them."""

    def __init__(self, parent, config, role="all", env=None, prefix=()):
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.config_file = self.folder / "bridge.toml"
        self.config_file.write_text(to_toml({"http": "127.0.0.1:0", "grpc": "127.0.0.1:0", **config}))
        self._log = self.folder / "log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, *COMMAND, "serve", "--role", role],
                cwd=self.folder,
                env=environment(**env or {}),
                stderr=log,
            )
        try:
            listening = until(self._listening, 60)
        except BaseException:
            self.kill()
            raise
        self.address = listening["http"]
        self.grpc_address = listening.get("grpc")
        self.url = f"{'https' if 'tls' in config else 'http'}://{self.address}"
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False, verify="tls" in config)

    def _listening(self):
        assert self.process.poll() is None, self.log_text
        return next(iter(self.logs("listening")), None)

    @property
    def log_text(self):
        return self._log.read_text()

    def logs(self, message=None):
        whole = self.log_text.split("\n")[:-1]
        lines = [json.loads(line) for line in whole if line.startswith("{")]
        return [line for line in lines if message in (None, line["message"])]

    def resident_mb(self, field="VmRSS"):
        return resident_mb(self.process, field)

    def stop(self, timeout=40):
        """SIGTERM; returns the exit code."""
        self.process.terminate()
        return self.process.wait(timeout)

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.kill()
        self.http.close()
