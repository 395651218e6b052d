"""Finding what the host changes in the workspace while a sandbox runs."""

import os
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from .._fs.search import raises_events
from .._runsc.plan import Workspace
from .._sys import host, inotify
from .baseline import Baseline, coarse_now, has_changed_since
from .seen import Seen

# What is known of a change: the name may lead to another file now; its listing may differ.
IN_PLACE, REPLACED, RELISTED = 0, 1, 2
_NAMING = inotify.ARRIVAL | inotify.MOVED_FROM | inotify.DELETE
_EVENTS = _NAMING | inotify.MODIFY | inotify.ATTRIB | inotify.CLOSE_WRITE


class Lookout:
    """Events tell of most changes. A survey of change times finds the rest: those from before the
    watches were set, and all where there are too many directories to watch or no events come.

    `pending` has the paths to look at, and `found` the directories that are new to us.
    `is_closed` tells a path that is none of our business.
    """

    def __init__(
        self, workspace: Workspace, baseline: Baseline, seen: Seen, is_closed: Callable[[str], bool]
    ) -> None:
        self._workspace = workspace
        self._baseline = baseline
        self._seen = seen
        self._is_closed = is_closed
        # The user's editors and dev servers draw on the same quota.
        quota = int(host.read_text("/proc/sys/fs/inotify/max_user_watches") or 0)
        self.watches = inotify.Watches(quota // 3)
        self._inodes: dict[str, int] = {}
        self._surveyed_at: int | None = None
        self.pending: dict[str, int] = {}
        self.found: deque[str] = deque()
        self.is_stopping = False

    def add(self, path: str, kind: int = REPLACED) -> None:
        if not self._is_closed(path):
            self.pending[path] = self.pending.get(path, IN_PLACE) | kind

    def look(self, *, is_urgent: bool) -> None:
        while events := self.watches.events():
            for real, kinds, _ in events:
                if kinds & _EVENTS and (path := self._workspace.name_of(real)):
                    self.add(path, REPLACED if kinds & _NAMING else IN_PLACE)
            if len(events) < 1000:
                break
        if self._surveyed_at is None or self.watches.needs_survey(is_urgent=is_urgent):
            self._survey()

    def _survey(self) -> None:
        since, self._surveyed_at = self._surveyed_at or self._baseline.began, coarse_now() - 1
        self.watches.begin_survey()
        self.watches.is_partial = not raises_events(self._workspace.directory)
        directories, present = [""], set[str]()
        relisted = {""} if has_changed_since(os.stat(self._workspace.directory), since) else set()
        for directory in directories:
            if self.is_stopping:
                return
            for path, status in self.enter(directory):
                if directory in relisted:
                    present.add(path)
                is_changed = has_changed_since(status, since)
                if not stat.S_ISDIR(status.st_mode):
                    if is_changed and not self._seen.has(path, status):
                        self.add(path)
                elif is_changed and self._inode_before(path) != status.st_ino:
                    self.add(path)  # All below it is then looked at.
                else:
                    self._note(path, status)
                    directories.append(path)
                    if is_changed:
                        relisted.add(path)
        if relisted:
            self._add_what_has_gone(relisted, present)

    def _add_what_has_gone(self, directories: set[str], present: set[str]) -> None:
        before = set(self._seen.present_in(directories))
        for directory in directories:
            self.add(directory, RELISTED)
            before.update(self._baseline.names_in(directory))
        for path in before - present:
            if not self._seen.has(path, None):
                self.add(path)

    def _note(self, directory: str, status: os.stat_result) -> None:
        if self._inodes.get(directory) != status.st_ino:
            self._inodes[directory] = status.st_ino
            self.found.append(directory)

    def _inode_before(self, path: str) -> int | None:
        listing = self._baseline.listings.get(path)
        return self._inodes.get(path, listing and listing.inode)

    def enter(self, directory: str) -> list[tuple[str, os.stat_result]]:
        """Watch a directory, and return what it holds."""
        real, found = self._workspace.path_of(directory), []
        self.watches.offer(real, _EVENTS)
        with suppress(OSError), os.scandir(real) as listing:
            for entry in listing:
                path = f"{directory}/{entry.name}" if directory else entry.name
                with suppress(OSError):
                    if path == ".git":  # In a worktree, that stands for another directory.
                        found.append((path, os.lstat(self._workspace.path_of(path))))
                    else:
                        found.append((path, entry.stat(follow_symlinks=False)))
        return [item for item in found if not self._is_closed(item[0])]

    def explore(self, directory: str, status: os.stat_result) -> list[tuple[str, os.stat_result]]:
        """The same for one that has just come."""
        self._inodes.pop(directory, None)
        self._note(directory, status)
        return self.enter(directory)

    def forget(self, path: str) -> bool:
        """Whether it was a directory."""
        return self._inodes.pop(path, None) is not None
