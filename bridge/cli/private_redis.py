"""The redis-server that `dev` runs for itself."""

import asyncio
import contextlib
import fcntl
import shutil
import socket
import subprocess
import time
from collections.abc import AsyncIterator
from pathlib import Path

from bridge.errors import StartupError

_USUAL_PORT = 6390
_PATIENCE = 20.0
# Redis ends when our end of the pipe closes, so it does not outlive even a `kill -9` of ours.
_KEEPER = '"$@" & server=$!; exec 3<&0; (read _ <&3; kill $server) 2>/dev/null & wait $server'


@contextlib.asynccontextmanager
async def private_redis(folder: Path) -> AsyncIterator[int]:
    """Yields its port. Its data stays in `folder`."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise StartupError(
            "redis-server is not on PATH; install it (apt-get install redis-server, brew install redis)"
        )
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    log = folder / "redis.log"
    with (folder / "lock").open("w") as lock:
        await _lock(lock.fileno(), folder)
        log.write_text("")
        port = _free_port()
        options = [
            "--port",
            str(port),
            "--bind",
            "127.0.0.1",
            "--appendonly",
            "yes",
            "--save",
            "",
            "--dir",
            ".",
        ]
        keeper = subprocess.Popen(
            ["sh", "-c", _KEEPER, "sh", program, *options, "--logfile", log.name],
            cwd=folder,
            stdin=subprocess.PIPE,
            pass_fds=[lock.fileno()],
            # Ctrl-C must not reach Redis before the service has stored its last outcomes.
            start_new_session=True,
        )
        with keeper:
            deadline = time.monotonic() + _PATIENCE
            while "Ready to accept connections" not in log.read_text(errors="replace"):
                if keeper.poll() is not None or time.monotonic() > deadline:
                    raise StartupError(f"redis-server did not start; {log} says why")
                await asyncio.sleep(0.02)
            yield port


async def _lock(descriptor: int, folder: Path) -> None:
    """Two servers would ruin one append-only file. The last one may need a moment to end."""
    for _ in range(30):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        await asyncio.sleep(0.1)
    raise StartupError(f"another `resque-bridge dev` is using {folder}")


def _free_port() -> int:
    try:
        probe = socket.create_server(("127.0.0.1", _USUAL_PORT))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return int(probe.getsockname()[1])
