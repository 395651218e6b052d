"""Stopping every thread of the sentry at the instant that a name comes to a directory.

A signal to the process wakes one thread, and the others run on until that one gets a CPU. That is
long enough to read a file. So each thread also gets a notification of its own, through dnotify.

Later builds than 20240729 make the sentry the first process of a PID namespace, which ignores both.
The gate in maskwatch.py then keeps the secret in, at the price of the run.
"""

from __future__ import annotations

import fcntl
import os
import resource
import sys

from .._sys import forking, host, system
from .._wire.signals import signal

_F_SETOWN_EX, _F_OWNER_TID = 15, 0
_F_NOTIFY, _DN_CREATE, _DN_MULTISHOT = 1026, 0x4, 0x80000000
_MOST_DESCRIPTORS = 256


class Brakes:
    """Whoever sets them must learn of the same events, to let the sentry go on."""

    def __init__(self, sentry: int) -> None:
        self._sentry = sentry
        # By the directory's inode and the thread.
        self._descriptors: dict[tuple[int, str], int] = {}

    def set(self, directories: list[str]) -> None:
        """Call this now and then, since gVisor starts threads as it needs them."""
        threads = host.list_directory(f"/proc/{self._sentry}/task") if directories else []
        wanted: dict[tuple[int, str], str] = {}
        for directory in directories:
            if os.path.isdir(directory):
                inode = os.stat(directory).st_ino
                wanted |= {(inode, thread): directory for thread in threads}
        for key in self._descriptors.keys() - wanted.keys():
            forking.close_private(self._descriptors.pop(key))
        for key in [key for key in wanted if key not in self._descriptors]:
            if len(self._descriptors) >= _MOST_DESCRIPTORS or not self._add(key, wanted[key]):
                return

    def _add(self, key: tuple[int, str], directory: str) -> bool:
        owner = b"".join(n.to_bytes(4, sys.byteorder) for n in (_F_OWNER_TID, int(key[1])))
        try:
            with forking.lock:
                fd = forking.keep_private(os.open(directory, os.O_DIRECTORY | os.O_NOFOLLOW))
            # Our caller needs descriptors too, and the lowest free number says how many it has.
            if fd > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
                forking.close_private(fd)
                return False
            self._descriptors[key] = fd
            fcntl.fcntl(fd, _F_SETOWN_EX, owner)
            fcntl.fcntl(fd, system.F_SETSIG, signal.SIGSTOP)
            fcntl.fcntl(fd, _F_NOTIFY, _DN_CREATE | _DN_MULTISHOT)
        except OSError:
            return False  # The signal to the process still comes.
        return True

    def close(self) -> None:
        self.set([])
