"""Changing the mounts of a running gofer.

Only a process with one thread can join a user namespace, so a small Python of its own does that.
"""

from __future__ import annotations

import marshal
import os

from .._sys import forking, system
from .._sys.cpython import sockets

# 4096 is MS_BIND, 32 is MS_REMOUNT and 1 is MS_RDONLY. A remount must repeat nosuid, nodev and
# noexec (14), which a user namespace may not drop. A place that another mount covers is not found,
# or is found to be read-only.
_PROGRAM = """
import ctypes, marshal, os, sys
libc = ctypes.CDLL(None)
gofer, binds, places = marshal.load(sys.stdin.buffer)
users, mounts, root = (os.open(f"/proc/{gofer}/{n}", 0) for n in ("ns/user", "ns/mnt", "root"))
libc.setns(users, 0)
if libc.setns(mounts, 0): sys.exit()
os.fchdir(root); os.chroot(".")
def seal(place):
    return libc.mount(None, place, None, 4096 | 32 | 1 | os.statvfs(place).f_flag & 14, None)
for place, source in binds:
    if not libc.mount(source, place, None, 4096, None): seal(place)
for place in places:
    try:
        if not os.statvfs(place).f_flag & 1 and seal(place): sys.exit()
    except (FileNotFoundError, NotADirectoryError, PermissionError): pass
os.write(0, b"1"); os._exit(0)
"""


class Mounter:
    """Serves one order. Making it starts the process, which then gets ready in the background."""

    def __init__(self, python: str) -> None:
        self._link, theirs = forking.private_socket_pair(sockets.SOCK_STREAM)
        env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        try:
            # Without the site's modules, which the project's own environment could supply.
            self._pid = system.spawn([python, "-ISBc", _PROGRAM], env, theirs.fileno(), os.devnull)
        except BaseException:
            self._link.close()
            raise
        finally:
            theirs.close()

    def order(self, gofer: int, binds: dict[str, str], sealed: list[str]) -> bool:
        """Bind each source read-only on its place. True if all of `sealed` are read-only now."""
        pairs = [(os.fsencode(place), os.fsencode(source)) for place, source in binds.items()]
        message = marshal.dumps((gofer, pairs, [os.fsencode(place) for place in sealed]))
        try:
            self._link.sendall(message, sockets.MSG_NOSIGNAL)
            return bool(self._link.recv(1))
        except (BrokenPipeError, ConnectionResetError):
            return False
        finally:
            self.close()

    def close(self) -> None:
        """Safe to repeat."""
        pid, self._pid = self._pid, 0
        self._link.close()
        if pid:
            system.reap(pid)
