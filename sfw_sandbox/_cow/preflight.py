"""All that can be known to go wrong with an `apply`, found before anything is written."""

import os
import re
import stat

from .._config.errors import ConflictError, SandboxError, first_few, printable
from .._sys import host, paths
from .blobs import Blobs
from .changeset import GIT_HISTORY, Change, Node, in_order, is_directory
from .hosttree import HostTree
from .journal import Journal


def above(path: str) -> list[str]:
    return [directory[1:] for directory in paths.ancestors("/" + path)]


class Preflight:
    """`pending` are the changes that the host does not have yet, outermost first."""

    def __init__(self, tree: HostTree, changes: list[Change]) -> None:
        self._tree = tree
        self._chosen = {change.path: change for change in changes}
        self._statuses: dict[str, os.stat_result | None] = {}
        self._nodes: dict[str, Node | None] = {}
        self._writable: dict[str, bool] = {}
        self.pending = in_order(
            c for c in changes if not tree.matches(c.path, self.node(c.path), c.new)
        )
        self._pending_paths = {change.path for change in self.pending}

    def status(self, path: str) -> os.stat_result | None:
        if path not in self._statuses:
            self._statuses[path] = self._tree.status(path)
        return self._statuses[path]

    def node(self, path: str) -> Node | None:
        if path not in self._nodes:
            status = self.status(path)
            self._nodes[path] = status and self._tree.node(path, status)
        return self._nodes[path]

    def conflicts(self, journal: Journal) -> list[str]:
        found = [change.path for change in self.pending if self._conflicts(change, journal)]
        found += [
            directory
            for change in self.pending
            for directory in above(change.path)
            if change.new and directory not in self._chosen and self.node(directory) is None
        ]
        return list(dict.fromkeys(found))

    def refuse_conflicts(self, journal: Journal) -> None:
        found = self.conflicts(journal)
        is_repeat = any(map(journal.has_written, self.pending))
        since = "it was already applied" if is_repeat else "the run began"
        fix = (
            "leave it out with --exclude PATH and take what you need from `sfw-sandbox diff --only "
            "PATH`, or write over your version with --force"
        )
        _refuse(found, f"changed on the host since {since}", fix)

    def refuse_overwritten_history(self, journal: Journal) -> None:
        """In a repository within the project. No flag may drop a commit of the host's."""
        found = [
            path
            for path in self.conflicts(journal)
            if GIT_HISTORY.fullmatch(
                re.sub(r".*\.git/(modules/.+?/(?=[a-z-]+s/|\w+$))?", ".git/", path)
            )
        ]
        _refuse(found, "has moved on in git on the host", "leave that repository out")

    def _conflicts(self, change: Change, journal: Journal) -> bool:
        now, old = self.node(change.path), change.old
        if change.path in journal.unfinished and _is_halfway(change, now):
            return False
        # A deleted directory that held other files was kept, and may be tried again.
        was_kept = change.new is None and is_directory(now)
        if change.stale or (journal.has_written(change) and not was_kept):
            return True
        if now and old and is_directory(old) and old.stamp not in ("", now.stamp):
            return True
        return not self._tree.matches(change.path, now, old)

    def obstacles(self) -> list[str]:
        return [path for change in self.pending if (path := self._obstacle(change))]

    def refuse_obstacles(self, directory: str) -> None:
        _refuse(self.obstacles(), "is in the way on the host", "move it away")
        mount_points = {place for place, _ in host.mounts_of("self")}
        found = [
            change.path
            for change in self.pending
            if os.path.join(directory, change.path) in mount_points and not is_directory(change.new)
        ]
        _refuse(found, "is a mount point on the host", "unmount it")
        found = [path for change in self.pending if (path := self._unwritable(change))]
        _refuse(found, "is read-only on the host, or not yours", "make it writable")

    def _obstacle(self, change: Change) -> str | None:
        if change.new is None:
            return None
        for directory in above(change.path):
            if directory in self._chosen:
                if not is_directory(self._chosen[directory].new):
                    return directory
            elif self.node(directory) and not is_directory(self.node(directory)):
                return directory
        replaces_directory = is_directory(self.node(change.path)) and not is_directory(change.new)
        return self._survivor(change.path) if replaces_directory else None

    def _survivor(self, directory: str) -> str | None:
        for path in self._tree.children(directory):
            if path not in self._chosen:
                return path
            if is_directory(self.node(path)) and (found := self._survivor(path)):
                return found
        return None

    def _unwritable(self, change: Change) -> str | None:
        status = self.status(change.path)
        if is_directory(self.node(change.path)) and is_directory(change.new):
            return None if _is_ours(status) else change.path + "/"
        parent = next((path for path in above(change.path) if is_directory(self.node(path))), "")
        if parent not in self._writable:
            self._writable[parent] = self._tree.may_write_in(parent) or self.must_open_up(parent)
        if not self._writable[parent]:
            return (parent or ".") + "/"
        outer = self.status(parent)
        is_sticky = outer is not None and outer.st_mode & stat.S_ISVTX
        if status and is_sticky and not _is_ours(status) and not _is_ours(outer):
            return change.path
        return None

    def must_open_up(self, path: str) -> bool:
        """Whether this is a read-only directory of ours that the set changes or deletes anyway."""
        node = self.node(path)
        is_closed = node is not None and is_directory(node) and node.mode & 0o700 != 0o700
        return is_closed and path in self._pending_paths and _is_ours(self.status(path))

    def check_content(self, blobs: Blobs) -> None:
        """Read every blob through once, to find damage now, and see that they will fit."""
        needs, verified = {}, set()
        for change in self.pending:
            if change.new and change.new.type == "file":
                if change.new.content not in verified:
                    verified.add(change.new.content)
                    for _ in blobs.chunks(change.new.content):
                        pass
                status = self.status(change.path)
                sizes = (
                    blobs.disk_usage(change.new.content),
                    status.st_blocks * 512 if status else 0,
                )
                needs[change.new.link_group or change.path] = sizes
        # A file's old content stays until its new content is whole.
        growth = sum(max(new - old, 0) for new, old in needs.values())
        needed = growth + max((min(sizes) for sizes in needs.values()), default=0)
        if needed > self._tree.free_bytes():
            raise SandboxError(
                f"the changes need {needed / (1 << 20):.1f} MiB, more than the disk has free, so "
                "nothing was written; free some space"
            )


def _is_halfway(change: Change, now: Node | None) -> bool:
    """Whether this is a state that an interrupted apply leaves."""
    old, new = change.old, change.new
    if now is None:
        return bool(old and new) and is_directory(old) != is_directory(new)
    if old and is_directory(old):
        return is_directory(now) and now.mode == old.mode | 0o700
    return is_directory(now) and is_directory(new)


def _is_ours(status: os.stat_result | None) -> bool:
    return status is not None and os.geteuid() in (0, status.st_uid)


def listed(found: list[str]) -> str:
    return first_few([printable(path) for path in found], 5)


def _refuse(found: list[str], what: str, fix: str) -> None:
    found = list(dict.fromkeys(found))
    if found:
        message = f"conflict: {listed(found)} {what}, so nothing was written; {fix}"
        raise ConflictError(message, found)
