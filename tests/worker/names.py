"""A name for targets. The service gets a hosts file of its own, and asks no name server."""

import subprocess

import pytest

_MOUNT = 'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && shift 2 && exec "$@"'


class Name:
    """`worker.test`, for a process started with `prefix`."""

    def __init__(self, folder):
        self._hosts, switch = folder / "hosts", folder / "nsswitch.conf"
        self.point_at()
        switch.write_text("hosts: files\n")
        self.prefix = ["unshare", "-m", "sh", "-c", _MOUNT, "sh", str(self._hosts), str(switch)]
        try:
            subprocess.run([*self.prefix, "true"], capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"a private mount namespace is not permitted here: {getattr(error, 'stderr', error)}")

    def point_at(self, *addresses):
        self._hosts.write_text("".join(f"{address} worker.test\n" for address in addresses))
