"""Three bridges, their targets, and a replicated Redis that they reach through proxies."""

import contextlib
import itertools

from tests.chaos.targets import Target
from tests.harness.service import Bridge
from tests.store.proxy import Proxy
from tests.store.replicas import Replicated, sentinel_url

LEASE = 3


class System(contextlib.ExitStack):
    def __init__(self, folder, ledger):
        super().__init__()
        self._folder = folder
        self._ledger = ledger
        self._names = (f"bridge{n}" for n in itertools.count())
        #: The running processes, by name.
        self.bridges = {}
        self.all_bridges = []

    def start(self):
        self.redis = self.enter_context(Replicated(self._folder))
        self.proxies = [self._closing(Proxy(node.port)) for node in self.redis.nodes]
        self._sentinels = [self._closing(Proxy(s.port, self._name_proxy)) for s in self.redis.sentinels]
        self.targets = [
            self._closing(Target(queue, self._ledger, by_grpc=queue == "grpc"))
            for queue in ("deleting", "moving", "grpc")
        ]
        for _ in range(3):
            self.add_bridge()

    def add_bridge(self):
        name = next(self._names)
        routes = {
            target.queue: {
                "target": target.url,
                "headers": {"x-sender": name},
                "concurrency": 48,
                "lease": LEASE,
                "backoff": {"first": "100ms", "max": "1s"},
                "finished": "delete" if target.queue == "deleting" else {"queue": "finished"},
            }
            for target in self.targets
        }
        config = {"redis": sentinel_url(self._sentinels), "anonymous": True, "routes": routes}
        self.bridges[name] = self._closing(Bridge(self._folder, config | {"grpc": False}))
        self.all_bridges.append(self.bridges[name])

    def _closing(self, part):
        self.callback(part.close)
        return part

    def _name_proxy(self, reply):
        """Makes a Sentinel's answer lead to the primary's proxy."""
        for node, proxy in zip(self.redis.nodes, self.proxies, strict=True):
            if (port := _bulk(node.port)) in reply:
                return reply.replace(port, _bulk(proxy.port))
        return reply


def _bulk(number):
    return b"$%d\r\n%d\r\n" % (len(str(number)), number)
