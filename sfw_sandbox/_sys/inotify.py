"""Learning of changes to the host's files."""

from __future__ import annotations

import errno
import fcntl
import os
import sys

from .._wire import libc
from . import forking

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_TO, CREATE = 0x2, 0x4, 0x8, 0x80, 0x100
_DELETE_SELF, _MOVE_SELF, _OVERFLOW, _IGNORED = 0x400, 0x800, 0x4000, 0x8000
_DONT_FOLLOW, _MASK_ADD = 0x2000000, 0x20000000
# A new name in a directory; and a file being replaced, moved or removed.
ARRIVAL = CREATE | MOVED_TO
DEPARTURE = ATTRIB | _DELETE_SELF | _MOVE_SELF
# The user's editors and dev servers draw on the same quota.
MOST_WATCHES = 4096
_F_SETSIG = 10
_HEADER = 16


class Watches:
    """Making it raises OSError if the user has no inotify instance left."""

    def __init__(self) -> None:
        with forking.lock:
            self.fd = forking.keep_private(libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC))
        self._paths: dict[int, set[str]] = {}
        self.has_missed_events = False

    def __len__(self) -> int:
        return len(self._paths)

    def signal_on_event(self, pid: int, number: int) -> None:
        """The kernel then sends the signal within the very call that makes the change."""
        fcntl.fcntl(self.fd, fcntl.F_SETOWN, pid)
        fcntl.fcntl(self.fd, _F_SETSIG, number)
        fcntl.fcntl(self.fd, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def add(self, path: str, events: int) -> bool:
        """False if the user has no watch left. A path that has gone or is unreadable needs none."""
        try:
            flags = events | _DONT_FOLLOW | _MASK_ADD
            watch = libc.call("inotify_add_watch", self.fd, os.fsencode(path), flags)
        except OSError as error:
            return error.errno not in (errno.ENOSPC, errno.ENOMEM)
        # A hard link has several paths, but one that was moved has left its old one.
        self._paths[watch] = {path, *filter(os.path.lexists, self._paths.get(watch, ()))}
        return True

    def changed_paths(self) -> list[str]:
        """Since the last call. It does not wait."""
        try:
            data = os.read(self.fd, 1 << 18)
        except BlockingIOError:
            return []
        found: list[str] = []
        start = 0
        while start < len(data):
            watch, events, _, size = (
                int.from_bytes(data[at : at + 4], sys.byteorder)
                for at in range(start, start + _HEADER, 4)
            )
            start += _HEADER + size
            name = os.fsdecode(data[start - size : start].rstrip(b"\0"))
            found += (f"{path}/{name}" if name else path for path in self._paths.get(watch, ()))
            self.has_missed_events |= bool(events & _OVERFLOW)
            if events & _IGNORED:
                self._paths.pop(watch, None)
        return list(dict.fromkeys(found))

    def close(self) -> None:
        forking.close_private(self.fd)
