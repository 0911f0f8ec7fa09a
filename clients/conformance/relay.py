"""A TCP relay in front of the bridge that records requests and can lose a reply."""

import contextlib
import selectors
import socket
import socketserver
import threading

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream = ("127.0.0.1", upstream_port)
        self.port = self.server_address[1]
        self.streams = []
        self.lose = None  # The first reply that holds these bytes is dropped, with its connection.
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def requests(self):
        return sum(map(_count_requests, self.streams))


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, sent = self.server, self.request, bytearray()
        relay.streams.append(sent)
        with (
            contextlib.suppress(ConnectionError),
            socket.create_connection(relay.upstream) as bridge,
            selectors.DefaultSelector() as selector,
        ):
            selector.register(client, selectors.EVENT_READ, bridge)
            selector.register(bridge, selectors.EVENT_READ, client)
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(1 << 20)):
                        return
                    if key.fileobj is client:
                        sent += data
                    elif relay.lose and relay.lose in data:
                        relay.lose = None
                        return
                    key.data.sendall(data)


def _count_requests(stream):
    if not stream.startswith(HTTP2_PREFACE):
        return stream.count(b" HTTP/1.1\r\n")
    # Each gRPC call starts with a HEADERS frame, which is type 1.
    count, at = 0, len(HTTP2_PREFACE)
    while at + 9 <= len(stream):
        count += stream[at + 3] == 1
        at += 9 + int.from_bytes(stream[at : at + 3])
    return count
