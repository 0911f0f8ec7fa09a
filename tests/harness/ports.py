import random
import socket

_random = random.SystemRandom()


def free_port():
    """Below the range that the kernel hands out, so that no outgoing connection takes it meanwhile."""
    while True:
        port = _random.randrange(12_000, 32_000)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
