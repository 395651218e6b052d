"""Telling what the host has changed in the project since a run began, without delaying the run.

A change time gives away every file that was edited or moved. It says nothing of a file that is
gone, or of those inside a directory that was moved. So a thread lists the directories while the
command runs. Where the host changed one before it was listed, the doubt counts as a change.
"""

import functools
import os
import stat
import time
from collections import deque
from typing import Literal, NamedTuple

from .._sys import system
from .hosttree import HostTree

_MOST_NAMES = 2_000_000
_CLOCK_REALTIME_COARSE = 5
_SECOND = 10**9

Kind = Literal["absent", "directory", "other", "unknown"]


class _Listing(NamedTuple):
    inode: int
    mode: int
    # Joined by NUL, which takes a fifth of a set's memory. A directory's name ends in a slash.
    names: str


def coarse_now() -> int:
    """Files get their times from this clock, which lags by up to a tick."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def has_changed_since(status: os.stat_result, moment: int) -> bool:
    # Some file systems round down to one or two seconds, which could hide an early edit.
    rounding = 0 if status.st_ctime_ns % _SECOND else 2 * _SECOND
    return status.st_ctime_ns + rounding > moment


class Baseline:
    def __init__(self, tree: HostTree, began: int) -> None:
        """Takes over the project's tree. The job may start once `wait_for_clock` returns."""
        self.tree = tree
        self.listings: dict[str, _Listing] = {}
        # The host may make a file, and delete it again after the command has changed it.
        self.seen_changed: set[str] = set()
        self.began = began
        self._stopping = False
        # No job has run yet, so this listing holds however lately the host has changed it.
        names, status = tree.listing("")
        self._walker = system.Task(functools.partial(self._walk, self._keep("", names, status)))

    def wait_for_clock(self) -> None:
        for _ in range(50):
            if coarse_now() > self.began:
                return
            time.sleep(0.001)

    def is_untouched(self, status: os.stat_result) -> bool:
        return not has_changed_since(status, self.began)

    def names_in(self, directory: str) -> list[str]:
        """The paths that it held at the start, if those are known."""
        listing = self.listings.get(directory)
        names = listing.names.split("\0") if listing and listing.names else ()
        return [os.path.join(directory, name.rstrip("/")) for name in names]

    def _keep(self, path: str, names: list[str], status: os.stat_result) -> list[str]:
        """Returns the directories in it."""
        self.listings[path] = _Listing(status.st_ino, status.st_mode, "\0".join(names))
        return [os.path.join(path, name[:-1]) for name in names if name.endswith("/")]

    def _walk(self, directories: list[str]) -> None:
        pending, count = deque(directories), 0
        while pending and count < _MOST_NAMES and not self._stopping:
            path = pending.popleft()
            try:
                names, status = self.tree.listing(path)
            except OSError:
                continue
            count += len(names)
            # One that has changed may have been moved here, with all that is below it.
            if self.is_untouched(status):
                pending += self._keep(path, names, status)

    def stop(self) -> None:
        self._stopping = True
        self._walker.join()

    def close(self) -> None:
        self.stop()
        self.tree.close()


class HostChanges:
    """The host now, against the baseline. It remembers its answers, so make one for each save."""

    def __init__(self, baseline: Baseline, tree: HostTree) -> None:
        self._baseline = baseline
        self._tree = tree
        self._names: dict[str, set[str]] = {}
        self._originals = {"": True}
        self._kinds: dict[str, Kind] = {"": "directory"}

    def include(self, path: str, status: os.stat_result | None) -> bool:
        """Whether the host has changed a path, whose `status` is None if it is absent now."""
        if self._differs(path, status):
            self._baseline.seen_changed.add(path)
        return path in self._baseline.seen_changed

    def was_absent(self, path: str) -> bool:
        return self._kind_before(path) == "absent"

    def _differs(self, path: str, status: os.stat_result | None) -> bool:
        if status is None:
            return not self.was_absent(path)
        if not self._is_original(os.path.dirname(path)):
            return True
        if self._baseline.is_untouched(status):
            return False
        listing = self._baseline.listings.get(path)
        return not listing or (listing.inode, listing.mode) != (status.st_ino, status.st_mode)

    def _is_original(self, directory: str) -> bool:
        """Whether this is the directory that had this path when the run began."""
        if directory not in self._originals:
            parent, status = os.path.dirname(directory), self._tree.status(directory)
            listing = self._baseline.listings.get(directory)
            # Moving a directory touches both it and its new parent.
            self._originals[directory] = (
                status is not None
                and stat.S_ISDIR(status.st_mode)
                and self._is_original(parent)
                and (
                    self._baseline.is_untouched(status)
                    or self._is_untouched(parent)
                    or (listing is not None and listing.inode == status.st_ino)
                )
            )
        return self._originals[directory]

    def _is_untouched(self, path: str) -> bool:
        status = self._tree.status(path)
        return status is not None and self._baseline.is_untouched(status)

    def _kind_before(self, path: str) -> Kind:
        parent, name = os.path.split(path)
        if listing := self._baseline.listings.get(parent):
            if parent not in self._names:
                self._names[parent] = set(listing.names.split("\0"))
            if name + "/" in self._names[parent]:
                return "directory"
            return "other" if name in self._names[parent] else "absent"
        if parent not in self._kinds:
            self._kinds[parent] = self._kind_before(parent)
        if self._kinds[parent] in ("absent", "other"):
            return "absent"
        if not (self._is_original(parent) and self._is_untouched(parent)):
            return "unknown"
        status = self._tree.status(path)
        if status is None:
            return "absent"
        return "directory" if stat.S_ISDIR(status.st_mode) else "other"
