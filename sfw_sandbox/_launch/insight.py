"""The files that the command has had in sight, since hiding those would keep nothing from it."""

from __future__ import annotations

import os
import time

from .._sys import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from .gofer import OpenFiles
    from .lookout import Lookout

_RECENT_SECONDS = 2.0


class InSight:
    """The suspects that were left as they are, and those that the command wrote itself."""

    def __init__(self, lookout: Lookout) -> None:
        self._lookout = lookout
        # By inode, which stays through a rename: the last path, and the time and size of content.
        self._files: dict[tuple[int, int], tuple[str, tuple[int, int]]] = {}

    def add(self, path: str, status: os.stat_result) -> None:
        self._files[_inode(status)] = path, _content(status)

    def forget_gone(self, changed: Collection[str]) -> None:
        """Or a new file could inherit the standing of the one whose inode it gets."""
        for inode, (path, _) in list(self._files.items()):
            if path in changed and not ((now := host.status(path)) and _inode(now) == inode):
                del self._files[inode]

    def is_known_content(self, path: str, opened: OpenFiles) -> bool:
        """For a secret in a writable mount: whether the command has nothing to learn from it."""
        if not (status := host.status(path)) or os.path.isdir(path):
            return False
        _, content = self._files.get(_inode(status), ("", None))
        # gVisor keeps a file open after it has written it, so whoever closed it was the host.
        if path in self._lookout.saved and opened.has_written(status):
            return False
        is_known = (
            content == _content(status)
            or opened.has_written(status)
            or (self._was_only_renamed(path, status) and opened.has_seen(status))
        )
        if is_known:
            self.add(path, status)
        return is_known

    def is_newly_exposed(self, path: str, status: os.stat_result) -> bool:
        """If not, the command may have opened it at any time, and was entitled to."""
        if _inode(status) in self._files or self._was_only_renamed(path, status):
            return False
        if os.path.isdir(path) and self._lookout.is_writable(path):
            return False  # The command has most likely made it.
        return time.time() - status.st_ctime < _RECENT_SECONDS

    def _was_only_renamed(self, path: str, status: os.stat_result) -> bool:
        """An editor too renames a file into place, but one that it has just written."""
        is_old = time.time() - status.st_mtime >= _RECENT_SECONDS
        return is_old and self._lookout.was_renamed(path)


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _content(status: os.stat_result) -> tuple[int, int]:
    return status.st_mtime_ns, status.st_size
