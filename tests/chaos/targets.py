"""Remote workers that write to the ledger, and that can be made to flap."""

import json
import time

import grpc

from tests.chaos.ledger import Attempt
from tests.harness.ports import free_port
from tests.harness.workers import GrpcWorker, WebhookWorker

_GRPC_STATUS = {
    200: None,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}


class Target:
    """A job's second argument says how to treat it: "ok", "slow", "retry" (once) or "bury"."""

    def __init__(self, queue, ledger, by_grpc=False):
        self.queue = queue
        self.overloaded = False
        #: Called with each attempt while it is in flight.
        self.on_attempt = lambda attempt: None
        self._ledger = ledger
        self._by_grpc = by_grpc
        self._port = free_port()
        self.open()
        self.url = self._worker.url

    def open(self):
        target = self

        class Worker(GrpcWorker if self._by_grpc else WebhookWorker):
            # In force from the first request on, which an attribute set afterwards would not be.
            answer = property(lambda _: target._answer, lambda *_: None)

        self._worker = Worker(self._port)

    def close(self):
        self._worker.close()

    def _answer(self, delivery):
        self._worker.deliveries.clear()
        body = delivery.body
        serial, plan = json.loads(body.args_json) if self._by_grpc else json.loads(body)["args"]
        earlier = self._ledger.attempts[serial]
        if self.overloaded:
            status = 503
        elif plan == "retry" and not earlier:
            status = 500
        else:
            status = 422 if plan == "bury" else 200
        attempt = Attempt(delivery.id, self.queue, delivery.headers["x-sender"], status, delivery.at)
        earlier.append(attempt)
        if status == 200:
            self.on_attempt(attempt)
        if plan == "slow":
            time.sleep(0.2)
        attempt.answered = time.monotonic()
        return _GRPC_STATUS[status] if self._by_grpc else status
