import asyncio
import re
import socket
import threading
from collections import Counter

import uvloop

_LENGTH = re.compile(rb"content-length: (\d+)")
_ATTEMPT = re.compile(rb"bridge-attempt: (\d+)")


class Sink:
    """A webhook target that is fast enough for a million jobs, since it only counts them."""

    def __init__(self, statuses=(200,), delay=0.0):
        #: How often it gave each status. `statuses` has the answer to each attempt, from the first.
        self.answers = Counter()
        self._statuses = statuses
        self._delay = delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"
        threading.Thread(target=uvloop.run, args=(self._listen(),), daemon=True).start()

    async def _listen(self):
        server = await asyncio.start_server(self._serve, sock=self._listener, backlog=4096)
        await server.serve_forever()

    async def _serve(self, reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(_LENGTH.search(head)[1]))
                if self._delay:
                    await asyncio.sleep(self._delay)
                status = self._statuses[min(int(_ATTEMPT.search(head)[1]), len(self._statuses)) - 1]
                self.answers[status] += 1
                writer.write(b"HTTP/1.1 %d -\r\ncontent-length: 0\r\n\r\n" % status)
        except asyncio.IncompleteReadError, OSError:
            writer.close()
