"""Which of the host's versions jobs are known to see, and the room that copies of those take."""

import os
import stat
from collections.abc import Mapping

from .._runsc.meter import Meter
from .baseline import HostChanges
from .work import IsStale

Status = os.stat_result | None


def stamp(status: Status) -> object:
    if status and stat.S_ISDIR(status.st_mode):
        return status.st_ino, status.st_mode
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

    def judge_of_staleness(self, since_start: HostChanges) -> IsStale:
        def is_stale(path: str, status: Status) -> bool:
            if path in self._stamps:
                return not self.has(path, status)
            above = path
            while status is None and self._renewed and (above := above.rpartition("/")[0]):
                if above in self._renewed:
                    return False
            return since_start.include(path, status)

        return is_stale
