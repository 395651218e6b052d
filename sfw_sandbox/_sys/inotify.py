"""Learning of changes to the host's files."""

from __future__ import annotations

import errno
import os
import sys
import time

from .._wire import libc
from . import forking

MODIFY, ATTRIB, CLOSE_WRITE, CLOSE_NOWRITE, OPEN = 0x2, 0x4, 0x8, 0x10, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _OVERFLOW, _IGNORED = 0x400, 0x800, 0x4000, 0x8000
_DONT_FOLLOW, _MASK_ADD = 0x2000000, 0x20000000
# A new name in a directory; and a file being replaced, moved or removed.
ARRIVAL = CREATE | MOVED_TO
DEPARTURE = ATTRIB | _DELETE_SELF | _MOVE_SELF
# The user's editors and dev servers draw on the same quota.
MOST_WATCHES = 4096
# A survey of many directories must leave the CPU to the command.
_SURVEY_SECONDS, _SECONDS_PER_OFFER = 1.0, 0.001
_HEADER = 16

# A path, what happened to it, and the number that pairs the two halves of a rename.
Event = tuple[str, int, int]


class Watches:
    """is_partial: something that was offered has no watch, so only a survey shows its changes."""

    def __init__(self, most: int = MOST_WATCHES) -> None:
        self._most = most
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        with forking.lock:
            try:
                fd = libc.call("inotify_init1", flags)
            except OSError:  # The user has no instance left. This stays silent, and takes no watch.
                fd = os.eventfd(0, flags)
            self.fd = forking.keep_private(fd)
        self._paths: dict[int, set[str]] = {}
        self.begin_survey()

    def begin_survey(self) -> None:
        """The caller is about to look at everything, and to offer it all again."""
        self.is_partial = self._has_missed_events = False
        self._next_survey = time.monotonic() + _SURVEY_SECONDS

    def needs_survey(self, *, is_urgent: bool) -> bool:
        is_due = is_urgent or time.monotonic() >= self._next_survey
        return self._has_missed_events or (self.is_partial and is_due)

    def offer(self, path: str, events: int) -> None:
        """Watch a path if there is room."""
        if len(self._paths) >= self._most or not self.add(path, events):
            self.is_partial = True
            self._next_survey = min(
                self._next_survey + _SECONDS_PER_OFFER, time.monotonic() + 30 * _SURVEY_SECONDS
            )

    def add(self, path: str, events: int) -> bool:
        """False if the user has no watch left. A path that has gone or is unreadable needs none."""
        try:
            flags = events | _DONT_FOLLOW | _MASK_ADD
            watch = libc.call("inotify_add_watch", self.fd, os.fsencode(path), flags)
        except OSError as error:
            return error.errno not in (errno.ENOSPC, errno.ENOMEM, errno.EINVAL)
        # A hard link has several paths, but one that was moved has left its old one.
        self._paths[watch] = {path, *filter(os.path.lexists, self._paths.get(watch, ()))}
        return True

    def events(self) -> list[Event]:
        """Since the last call. It does not wait."""
        try:
            data = os.read(self.fd, 1 << 18)
        except BlockingIOError:
            return []
        found: list[Event] = []
        start = 0
        while start < len(data):
            watch, kinds, cookie, size = (
                int.from_bytes(data[at : at + 4], sys.byteorder)
                for at in range(start, start + _HEADER, 4)
            )
            start += _HEADER + size
            name = os.fsdecode(data[start - size : start].rstrip(b"\0"))
            for path in self._paths.get(watch, ()):
                found.append((f"{path}/{name}" if name else path, kinds, cookie))
            self._has_missed_events |= bool(kinds & _OVERFLOW)
            if kinds & _IGNORED:
                self._paths.pop(watch, None)
        return found

    def remove_all(self) -> None:
        while self._paths:
            try:
                libc.call("inotify_rm_watch", self.fd, self._paths.popitem()[0])
            except OSError:
                continue  # It went with its file.

    def close(self) -> None:
        forking.close_private(self.fd)
