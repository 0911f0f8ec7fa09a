"""The machine's two halves: one core for the service, the other for Redis, the load and the targets."""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness.ports import free_port, is_listening
from tests.harness.redis_server import RedisServer
from tests.harness.service import COMMAND, environment, resident_mb, to_toml
from tests.harness.waiting import until

HERE = Path(__file__).parent
SERVICE_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
IN_FLIGHT = 64

# An empty gRPC message is five zero bytes. nginx answers a POST for a file with 405, unless told otherwise.
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log nginx.log; worker_rlimit_nofile 16384;
events { worker_connections 8192; }
http {
  access_log off; keepalive_requests 100000000; client_max_body_size 0; client_body_temp_path spool;
  proxy_temp_path spool; fastcgi_temp_path spool; uwsgi_temp_path spool; scgi_temp_path spool;
  map "$http_bridge_attempt $http_webhook_id" $unlucky { "~^1 .*[02468ace]$" 1; default 0; }
  server {
    listen 127.0.0.1:%(http)d backlog=4096;
    location /empty { return 204; }
    location /flaky { if ($unlucky) { return 500 '{"error":"busy"}'; } return 200 '{"ok":true}'; }
    location / { default_type application/json; return 200 '{"ok":true}'; }
  }
  server {
    listen 127.0.0.1:%(grpc)d http2;
    location / { default_type application/grpc; add_trailer grpc-status 0; return 200 "\0\0\0\0\0"; }
  }
}
"""


@dataclass
class Sample:
    """One run. CPU times are microseconds per job."""

    rate: float
    service_cpu: float
    redis_cpu: float
    peak_mb: float


class Process:
    def __init__(self, command, core, folder, log):
        with (folder / log).open("wb") as file:
            self.popen = subprocess.Popen(
                ["taskset", "-c", str(core), *map(str, command)],
                cwd=folder,
                env=environment(PYTHONPATH=str(HERE.parent)),
                stdout=file,
                stderr=file,
            )
        self.log = folder / log

    def check_alive(self):
        assert self.popen.poll() is None, self.log.read_text()[-2000:]

    def wait_for_port(self, port):
        until(lambda: self.check_alive() or is_listening(port), 60)

    def cpu_seconds(self):
        threads = Path(f"/proc/{self.popen.pid}").glob("task/*/schedstat")
        return sum(int(stat.read_text().split()[0]) for stat in threads) / 1e9

    def close(self):
        self.popen.kill()
        self.popen.wait()


class Rig:
    def __init__(self, folder, exits, seconds):
        self.folder = folder
        self.warm_up = 0.0
        self.seconds = seconds
        # Whatever this process starts stays off the service's core, unless it is told otherwise.
        os.sched_setaffinity(0, {LOAD_CORE})
        self.redis = RedisServer(folder / "redis")
        exits.callback(self.redis.kill)
        self.http_port, self.grpc_port = free_port(), free_port()
        ports = {"http": free_port(), "grpc": free_port()}
        self.webhook = f"http://127.0.0.1:{ports['http']}"
        self.grpc_target = f"grpc://127.0.0.1:{ports['grpc']}"
        (folder / "nginx.conf").write_text(_NGINX % ports)
        nginx = exits.enter_context(
            self.helper(["nginx", "-p", folder, "-e", "nginx.log", "-c", "nginx.conf"])
        )
        nginx.wait_for_port(ports["grpc"])

    def helper(self, command):
        return contextlib.closing(Process(command, LOAD_CORE, self.folder, f"{Path(command[0]).name}.out"))

    @contextlib.contextmanager
    def service(self, command, port=None, log="service.out"):
        with contextlib.closing(Process(command, SERVICE_CORE, self.folder, log)) as process:
            if port:
                process.wait_for_port(port)
            yield process

    def write_config(self, **config):
        own = {
            "redis": self.redis.url,
            "http": f"127.0.0.1:{self.http_port}",
            "grpc": f"127.0.0.1:{self.grpc_port}",
        }
        (self.folder / "bridge.toml").write_text(
            to_toml(own | {"anonymous": "tokens" not in config} | config)
        )

    def bridge(self, module="bridge", role="all", **config):
        self.write_config(**config)
        return self.service([sys.executable, "-m", module, "serve", "--role", role], self.grpc_port)

    def command(self, *arguments):
        """Runs one of the bridge's commands, and returns how many seconds it took."""
        began = time.perf_counter()
        with self.service([*COMMAND, *arguments], log="command.out") as process:
            assert process.popen.wait() == 0, process.log.read_text()
            return time.perf_counter() - began

    def measure(self, service, count):
        """How fast `count()` grows, once it has begun to and the service is warm."""
        until(lambda: service.check_alive() or count(), 60)
        time.sleep(self.warm_up)
        before = self._reading(service, count)
        time.sleep(self.seconds)
        seconds, jobs, own, redis = (
            b - a for a, b in zip(before, self._reading(service, count), strict=True)
        )
        assert jobs, "no job went through"
        return Sample(
            jobs / seconds, own / jobs * 1e6, redis / jobs * 1e6, resident_mb(service.popen, "VmHWM")
        )

    def _reading(self, service, count):
        jobs, now, cpu = count(), time.perf_counter(), self.redis.client.info("cpu")
        return now, jobs, service.cpu_seconds(), cpu["used_cpu_sys"] + cpu["used_cpu_user"]
