"""An HTTP proxy that refuses large bodies, as nginx does past 1 MiB."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class LimitingProxy(ThreadingHTTPServer):
    def __init__(self, upstream, limit):
        super().__init__(("127.0.0.1", 0), _Request)
        self.upstream, self.limit, self.port = upstream, limit, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if len(body) > self.server.limit:
            self.send_error(413)
            return
        reply = httpx.post(
            self.server.upstream + self.path, content=body, headers=dict(self.headers), timeout=30
        )
        self.send_response(reply.status_code)
        self.send_header("content-type", reply.headers["content-type"])
        self.end_headers()
        self.wfile.write(reply.content)
