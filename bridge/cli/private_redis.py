"""The redis-server that `dev` runs for itself."""

import asyncio
import contextlib
import fcntl
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path

from bridge.errors import StartupError

_USUAL_PORT = 6390
# Redis ends when our end of the pipe closes, so it does not outlive even a `kill -9` of ours.
_KEEPER = '"$@" & server=$!; exec 3<&0; (read _ <&3; kill $server) & wait $server; kill $! 2>/dev/null'


@contextlib.asynccontextmanager
async def private_redis(folder: Path) -> AsyncIterator[int]:
    """Yields its port. Its data stays in `folder`."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise StartupError(
            "redis-server is not on PATH; install it (apt-get install redis-server, brew install redis)"
        )
    try:
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise StartupError(f"cannot keep data in {folder.absolute()}: {error.strerror}") from None
    log = folder / "redis.log"
    with lock:
        await _lock(lock.fileno(), folder)
        for port in (_USUAL_PORT, _free_port()):
            log.write_text("")
            options = f"--port {port} --bind 127.0.0.1 --appendonly yes --dir . --logfile {log.name}".split()
            with subprocess.Popen(
                ["sh", "-c", _KEEPER, "sh", program, *options, "--save", ""],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                # Ctrl-C must not reach Redis before the service has stored its last outcomes.
                start_new_session=True,
            ) as keeper:
                if await _becomes_ready(keeper, log):
                    yield port
                    return
        raise StartupError(f"redis-server did not start; {log} says why")


async def _becomes_ready(keeper: subprocess.Popen[bytes], log: Path) -> bool:
    """A long append-only file takes its time to load, so there is no limit."""
    while "Ready to accept connections" not in log.read_text(errors="replace"):
        if keeper.poll() is not None:
            return False
        await asyncio.sleep(0.02)
    return True


async def _lock(descriptor: int, folder: Path) -> None:
    """Two servers would ruin one append-only file. The last one may need a moment to end."""
    for _ in range(50):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        await asyncio.sleep(0.1)
    raise StartupError(f"another `resque-bridge dev` is using {folder}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
