import contextlib
import socket
import threading


class Proxy:
    """Stands before a Redis on loopback, and loses its replies on request."""

    def __init__(self, port, rewrite=lambda reply: reply):
        #: The port that new connections go to.
        self.upstream = port
        self._rewrite = rewrite
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        #: Asked for each (request, reply). If it says so, the connection closes in place of the reply.
        self.drops = lambda request, reply: False
        self._open = set()
        self._hung = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def hang(self):
        """The connections that are open now stay open, and carry nothing more."""
        self._hung = set(self._open)

    def close(self):
        _shut(self._listener, *self._open)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.upstream)) as server,
        ):
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request = bytearray()

            def forward(data):
                request.extend(data)
                return data

            def answer(data):
                asked = bytes(request)
                request.clear()
                return None if asked and self.drops(asked, data) else self._rewrite(data)

            self._open.add(client)
            replies = threading.Thread(target=self._pump, args=(server, client, answer), daemon=True)
            replies.start()
            self._pump(client, server, forward)
            replies.join()
            self._open.discard(client)

    def _pump(self, source, sink, change):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if source in self._hung or sink in self._hung:
                    continue
                if (data := change(data)) is None:
                    break
                sink.sendall(data)
        _shut(source, sink)


class Drop:
    """For `Proxy.drops`: loses the next reply of one kind, and sets `done`."""

    def __init__(self, kind):
        self.done = threading.Event()
        self._matches = _KINDS[kind]
        self._once = threading.Lock()

    def __call__(self, request, reply):
        if reply.startswith(b"-") or not self._matches(request, reply) or not self._once.acquire(False):
            return False
        self.done.set()
        return True


_KINDS = {
    "enqueue": lambda request, reply: b'{"writer":' in request,
    "claim": lambda request, reply: b'"consumer":' in request and b'{"class":' in reply,
    "outcome": lambda request, reply: b'"done":{"' in request or b'"outcomes":[{' in request,
}


def _shut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
