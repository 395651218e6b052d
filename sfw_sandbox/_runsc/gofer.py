"""The host's side of a running sandbox's files: what its gofer serves, and its sentry has open."""

from __future__ import annotations

import os

from .._sys import host, paths
from .mounter import Mounter


class Gofer:
    """`stage` comes before each place in the gofer's own root."""

    def __init__(self, pid: int, python: str, stage: str) -> None:
        self._pid = pid
        self._process = f"/proc/{pid}"
        self._stage = stage
        self._python = python

    def status(self, place: str) -> os.stat_result | None:
        """Of what the sandbox would find at a path, if it looked now.

        Raises PermissionError if a directory on the way is closed.
        """
        try:
            return os.lstat(f"{self._process}/root{self._stage}{place}")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def mount(self, sources: dict[str, str]) -> None:
        """Bind each source, a path in the sandbox's root, read-only on its place."""
        binds = {self._stage + place: source for place, source in sources.items()}
        Mounter(self._python).order(self._pid, binds, [])

    def seal(self, is_writable: dict[str, bool], mounter: Mounter | None) -> bool:
        """Make the gofer's own mounts read-only where the sandbox's are, and say if that worked.

        runsc 20240729 leaves them writable, and truncates a file before it refuses to open it.
        The keys are places in the gofer's root. A mount below one follows the nearest.
        """
        try:
            mounts = host.mounts_of(self._pid)
        except OSError:
            return False
        places = set()
        for place, can_write in mounts:
            rules = (
                is_writable[at] for at in (place, *paths.ancestors(place)) if at in is_writable
            )
            if can_write and not next(rules, True):
                places.add(place)
        if not places:
            return bool(mounts)
        return (mounter or Mounter(self._python)).order(self._pid, {}, sorted(places))


class OpenFiles:
    """gVisor keeps a descriptor for each file that was looked up lately, and a further one for
    each that was opened. It often replaces the further one, which only a freeze holds in place.
    """

    def __init__(self, sentry: int) -> None:
        self._directory = f"/proc/{sentry}/fd"
        self._by_inode: dict[tuple[int, int], list[str]] = {}
        for fd in host.list_directory(self._directory):
            try:
                status = os.stat(f"{self._directory}/{fd}")
            except OSError:
                continue
            self._by_inode.setdefault((status.st_dev, status.st_ino), []).append(fd)

    def _descriptors(self, status: os.stat_result) -> list[str]:
        return self._by_inode.get((status.st_dev, status.st_ino), [])

    def has_seen(self, status: os.stat_result) -> bool:
        return bool(self._descriptors(status))

    def has_opened(self, status: os.stat_result) -> bool:
        return len(self._descriptors(status)) > 1

    def has_written(self, status: os.stat_result) -> bool:
        texts = (host.read_text(f"{self._directory}info/{fd}") for fd in self._descriptors(status))
        fields = (text.partition("flags:")[2].split() for text in texts)
        return any(int(words[0], 8) & os.O_ACCMODE for words in fields if words)
