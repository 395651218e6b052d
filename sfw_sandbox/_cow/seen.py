"""Which of the host's versions jobs are known to see, and the room that copies of those take."""

import os
import stat
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from .._runsc.meter import Meter
from .baseline import HostChanges

Status = os.stat_result | None


class _Folder(NamedTuple):
    inode: int
    mode: int


def stamp(status: Status) -> object:
    if status and stat.S_ISDIR(status.st_mode):
        return _Folder(status.st_ino, status.st_mode)
    return status and (status.st_ino, status.st_ctime_ns, status.st_size)


class Seen:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._stamps: dict[str, object] = {}
        # Versions of the host's that are the same as what the upper layer has.
        self._equal: dict[str, object] = {}
        # Directories that the host has made anew, or removed.
        self._renewed: set[str] = set()
        self._sizes: dict[str, int] = {}

    def note(self, path: str, status: Status, *, is_in_layer: bool = False) -> None:
        self._stamps[path] = stamp(status)
        if is_in_layer:
            self._equal[path] = stamp(status)

    def has(self, path: str, status: Status) -> bool:
        return path in self._stamps and self._stamps[path] == stamp(status)

    def has_in_layer(self, path: str, status: os.stat_result) -> bool:
        return self._equal.get(path) == stamp(status)

    def has_inode(self, path: str, status: os.stat_result) -> bool:
        before = self._stamps.get(path)
        return isinstance(before, tuple) and before[0] == status.st_ino

    def note_size(self, path: str, size: int) -> None:
        """A copy of the host's file does not count against the limit of the jobs' own."""
        self._meter.delivered_bytes += size - self._sizes.pop(path, 0)
        self._sizes |= {path: size} if size else {}

    def forget_below(self, directories: list[str], current: Mapping[str, Status]) -> None:
        new = [
            path
            for path in directories
            if path.rpartition("/")[0] not in self._renewed or not current[path]
        ]
        self._renewed.update(directories)
        if starts := tuple(path + "/" for path in new):
            for path in [p for p in self._stamps if p.startswith(starts) and p not in current]:
                del self._stamps[path]
                self._equal.pop(path, None)
                self.note_size(path, 0)

    def present_in(self, directories: Container[str]) -> Iterator[str]:
        return (p for p, had in self._stamps.items() if had and p.rpartition("/")[0] in directories)

    def knows(self, path: str) -> bool:
        return path in self._stamps

    def is_in_other_directory(self, path: str) -> bool:
        """Whether jobs have been shown that what was above it at the start has gone."""
        while path := path.rpartition("/")[0]:
            is_no_directory = self.knows(path) and not isinstance(self._stamps[path], _Folder)
            if is_no_directory or path in self._renewed:
                return True
        return False


class Staleness:
    """The host now, against what jobs have seen. It remembers, so make one for each save."""

    def __init__(self, seen: Seen, since_start: HostChanges) -> None:
        self._seen = seen
        self._since_start = since_start

    def is_stale(self, path: str, status: Status) -> bool:
        """Whether the host has changed a path, which has this status, since jobs last got it."""
        if self._seen.knows(path):
            return not self._seen.has(path, status)
        if status is None and self._seen.is_in_other_directory(path):
            return False
        return self._since_start.include(path, status)

    def was_absent(self, path: str) -> bool:
        """As far as jobs are known to have seen."""
        if self._seen.knows(path):
            return self._seen.has(path, None)
        return self._seen.is_in_other_directory(path) or self._since_start.was_absent(path)
