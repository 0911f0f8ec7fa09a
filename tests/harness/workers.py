"""Remote workers for routes to deliver to. Each records what it got, and answers as `answer` says."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from bridge.v1 import worker_pb2, worker_pb2_grpc
from tests.harness.waiting import until


@dataclass
class Delivery:
    id: str
    queue: str
    attempt: int
    #: HTTP headers or gRPC metadata, with lower-case names.
    headers: dict
    #: The webhook's body, or the PerformRequest.
    body: object
    at: float = field(default_factory=time.monotonic)


class _Worker:
    def __init__(self):
        self.deliveries = []
        #: Set when the test ends. A handler that is to hang waits on it.
        self.closing = threading.Event()

    def wait_for(self, count, timeout=20.0):
        until(lambda: len(self.deliveries) >= count, timeout)
        return self.deliveries


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class WebhookWorker(_Worker):
    """`answer(delivery)` returns a status, a Reply, or a function that writes to the socket itself."""

    def __init__(self, port=0, ssl_context=None, host="127.0.0.1"):
        super().__init__()
        self.answer = lambda delivery: 200
        self._sockets = set()
        worker = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self):
                worker._sockets.add(self.connection)
                with contextlib.suppress(OSError):
                    super().handle()
                worker._sockets.discard(self.connection)

            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers["content-length"]))
                attempt = int(headers["bridge-attempt"])
                delivery = Delivery(headers["webhook-id"], headers["bridge-queue"], attempt, headers, body)
                worker.deliveries.append(delivery)
                reply = worker.answer(delivery)
                if callable(reply):
                    self.close_connection = True
                    return reply(self.connection)
                reply = Reply(reply) if isinstance(reply, int) else reply
                self.send_response(reply.status)
                for name, value in {"content-length": len(reply.body), **reply.headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                return self.wfile.write(reply.body)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 4096

        self._server = Server((host, port), Handler)
        if ssl_context:
            self._server.socket = ssl_context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if ssl_context else 'http'}://{host}:{self.port}/jobs"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class GrpcWorker(_Worker):
    """`answer(delivery)` returns None, a PerformResponse or a grpc.StatusCode."""

    def __init__(self, port=0, credentials=None, host="127.0.0.1", options=()):
        super().__init__()
        self.answer = lambda delivery: None
        self._server = grpc.server(ThreadPoolExecutor(64), options=options)
        worker_pb2_grpc.add_WorkerServiceServicer_to_server(self, self._server)
        address = f"{host}:{port}"
        add_port = self._server.add_secure_port if credentials else self._server.add_insecure_port
        self.port = add_port(address, credentials) if credentials else add_port(address)
        self.url = f"{'grpcs' if credentials else 'grpc'}://{host}:{self.port}"
        self._server.start()

    def Perform(self, request, context):
        delivery = Delivery(
            request.id, request.queue, request.attempt, dict(context.invocation_metadata()), request
        )
        self.deliveries.append(delivery)
        reply = self.answer(delivery)
        if isinstance(reply, grpc.StatusCode):
            context.abort(reply, "as the test asked")
        return reply or worker_pb2.PerformResponse()

    def close(self):
        self.closing.set()
        self._server.stop(0).wait()
