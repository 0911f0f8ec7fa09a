"""A primary with replicas and Sentinels."""

import contextlib
import subprocess
from dataclasses import dataclass

import redis

from tests.harness.ports import free_port
from tests.harness.redis_server import RedisServer
from tests.harness.waiting import until

NAME = "mymaster"
QUICK_SYNC = ("--repl-diskless-sync-delay", "0")


def sentinel_url(sentinels):
    """Takes anything with a `port`."""
    hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in sentinels)
    return f"redis+sentinel://{hosts}/{NAME}"


@dataclass
class Certificates:
    """Files. The one certificate serves for servers and clients alike."""

    ca: str
    cert: str
    key: str


class Node(RedisServer):
    """With `tls`, `public_port` speaks TLS and wants a certificate. `client` keeps a plain port."""

    def __init__(self, folder, *options, password=None, tls=None):
        options = (*QUICK_SYNC, *options)
        if password:
            options += ("--requirepass", password, "--masterauth", password)
        if tls:
            self.public_port = free_port()
            options += ("--tls-port", str(self.public_port), "--tls-replication", "yes")
            options += ("--tls-ca-cert-file", tls.ca, "--tls-cert-file", tls.cert, "--tls-key-file", tls.key)
        super().__init__(folder, *options, password=password)
        if not tls:
            self.public_port = self.port

    def follow(self, primary):
        self.client.replicaof("127.0.0.1", primary.public_port)
        until(lambda: self.client.info("replication").get("master_link_status") == "up", 60)


class Sentinel(Node):
    def __init__(self, folder, settings, **security):
        self._settings = settings
        super().__init__(folder, **security)

    def start(self):
        config = self.folder / "sentinel.conf"
        config.write_text("".join(f"sentinel {line}\n" for line in self._settings))
        address = ("--bind", "127.0.0.1", "--port", str(self.port))
        command = ["redis-server", config, "--sentinel", *address, *self.options]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        until(self._answers)

    def view(self):
        return self.client.sentinel_master(NAME)


class Replicated(contextlib.ExitStack):
    def __init__(self, folder, replicas=2, sentinels=3, password=None, sentinel_password=None, tls=None):
        super().__init__()
        try:
            self.nodes = [
                self._own(Node(folder / f"node{n}", password=password, tls=tls)) for n in range(replicas + 1)
            ]
            self.primary = self.nodes[0]
            for node in self.nodes[1:]:
                node.follow(self.primary)
            settings = [
                f"monitor {NAME} 127.0.0.1 {self.primary.public_port} {sentinels // 2 + 1}",
                f"down-after-milliseconds {NAME} 2000",
                f"failover-timeout {NAME} 4000",
                *([f"auth-pass {NAME} {password}"] if password else []),
            ]
            self.sentinels = [
                self._own(Sentinel(folder / f"sentinel{n}", settings, password=sentinel_password, tls=tls))
                for n in range(sentinels)
            ]
            self.wait_until_whole()
        except BaseException:
            self.close()
            raise

    def _own(self, server):
        self.callback(server.kill)
        return server

    def wait_until_whole(self):
        """Until every Sentinel knows the others, and the replicas that it could promote."""

        def knows_all(sentinel):
            replicas = sentinel.client.sentinel_slaves(NAME)
            fit = [r for r in replicas if r["flags"] == "slave" and r["master-link-status"] == "ok"]
            return fit and sentinel.view()["num-other-sentinels"] == len(self.sentinels) - 1

        until(lambda: all(map(knows_all, self.sentinels)), 60)

    def ask_for_failover(self, sentinel):
        def accepted():
            # It refuses while the last one is still being finished.
            with contextlib.suppress(redis.ResponseError):
                return sentinel.client.execute_command("SENTINEL", "FAILOVER", NAME)

        until(accepted, 60)

    def wait_for_new_primary(self):
        """Returns the old one."""
        old = self.primary

        def agreed():
            ports = {sentinel.view()["port"] for sentinel in self.sentinels}
            return next((n for n in self.nodes if n is not old and ports == {n.public_port}), None)

        self.primary = until(agreed, 90)
        return old

    def revive(self, node):
        """Starts a killed node as a replica, never for a moment as an empty primary."""
        options = node.options
        node.options = (*options, "--replicaof", "127.0.0.1", str(self.primary.public_port))
        node.start()
        node.options = options

        def all_follow():
            with contextlib.suppress(redis.ConnectionError):
                return self.primary.client.wait(len(self.nodes) - 1, 100) == len(self.nodes) - 1

        until(all_follow, 60)
        self.wait_until_whole()
