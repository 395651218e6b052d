"""Comparing the upper layer, as the sandbox sends it, with the project on the host."""

import errno
import os
from collections.abc import Mapping, Sequence

from .._sys import paths
from .._wire import entries
from .baseline import Baseline, HostChanges
from .changeset import SPECIAL_FILE, Change, Node, essence, is_directory
from .hosttree import HostTree
from .indexmarks import IndexMarks
from .journal import Journal
from .storage import Blobs

# Originals are kept so that a diff still works once the host has moved on; but deleting a huge
# tree must not copy it, and they must not take the last of the disk.
_KEPT_ORIGINAL, _KEPT_ORIGINALS, _KEPT_FREE = 16 << 20, 256 << 20, 64 << 20
_CHANGING = "it was changing as it was read"
_GAPS = {
    errno.EAGAIN: _CHANGING,
    errno.ENOENT: _CHANGING,
    errno.EFBIG: "the files are too large together",
    errno.ENAMETOOLONG: f"it is more than {entries.MAX_DEPTH} levels deep, or its path too long",
}


class Collector:
    def __init__(
        self,
        tree: HostTree,
        blobs: Blobs,
        marks: IndexMarks,
        *,
        skip_what_does_not_fit: bool = False,
    ) -> None:
        self._tree = tree
        self._blobs = blobs
        self._marks = marks
        self._skip_what_does_not_fit = skip_what_does_not_fit
        self._room = min(_KEPT_ORIGINALS, blobs.free_bytes() - _KEPT_FREE)
        self._wanted: dict[str, Node | None] = {}
        self._times: dict[str, int] = {}
        self._emptied: set[str] = set()
        # `changes` finds these too: paths that got only a new time.
        self.touched: list[Change] = []
        self.left_out: list[dict[str, str]] = []
        # Why the set is not whole, by the first thing that is missing from it.
        self.incomplete: str | None = None

    @property
    def met_changing_files(self) -> bool:
        return any(item["reason"] == _CHANGING for item in self.left_out)

    def read(self, reader: entries.Reader) -> None:
        for entry in reader:
            path = os.fsdecode(entry.name)
            if entry.kind == entries.FAILURE:
                self.miss(path, _GAPS.get(entry.mode) or os.strerror(entry.mode))
            elif path:
                try:
                    self._take(path, entry, reader)
                except PermissionError:
                    self.miss(path, "it cannot be read on the host")

    def _take(self, path: str, entry: entries.Entry, reader: entries.Reader) -> None:
        mode = entry.mode & 0o777
        self._times[path] = entry.time
        if entry.kind in (entries.DIRECTORY, entries.REPLACED):
            self._want(path, Node("folder", mode), merges=entry.kind == entries.DIRECTORY)
        elif entry.kind == entries.FILE:
            self._take_file(path, mode, entry.size, reader)
        elif entry.kind == entries.HARD_LINK:
            self._take_hard_link(path, os.fsdecode(reader.link_target()))
        elif entry.kind == entries.LINK:
            self._want(path, Node("link", content=os.fsdecode(reader.link_target())))
        elif entry.kind == entries.REMOVED:
            self._want(path, None)
        else:
            self._wanted.pop(path, None)
            self.left_out.append({"path": path, "reason": SPECIAL_FILE})

    def _take_file(self, path: str, mode: int, size: int, reader: entries.Reader) -> None:
        try:
            content = self._blobs.add(self._marks.removed(path, size, reader.chunks()))
        except OSError as error:
            if not self._skip_what_does_not_fit:
                raise
            self.miss(path, str(error.strerror))
        else:
            self._want(path, Node("file", mode, size, content))

    def _take_hard_link(self, path: str, first: str) -> None:
        node = self._wanted.get(first)
        if node and node.type == "file":
            self._wanted[first] = node = node._replace(link_group=first)
            self._times[path] = self._times[first]
            self._want(path, node)
        else:
            self.miss(path, "it is a hard link to a file that was left out")

    def miss(self, path: str, reason: str) -> None:
        if not is_directory(self._wanted.get(path)):
            self._wanted.pop(path, None)
        self.left_out.append({"path": path or ".", "reason": reason})
        self.incomplete = self.incomplete or f"{path[:100] or '.'}: {reason}"

    def _want(self, path: str, node: Node | None, *, merges: bool = False) -> None:
        parent = path.rpartition("/")[0]
        if parent and not is_directory(self._wanted.get(parent)):
            self.miss(path, "it is not in a directory")
            return
        self._wanted[path] = node
        pending = [] if merges else [path]
        while pending:
            directory = pending.pop()
            if directory not in self._emptied and is_directory(self._tree.node(directory)):
                self._emptied.add(directory)
                try:
                    below = self._tree.children(directory)
                except (PermissionError, FileNotFoundError):
                    continue
                below = [child for child in below if entries.is_safe_name(os.fsencode(child))]
                self._wanted |= dict.fromkeys(below)
                pending += below

    def changes(
        self,
        baseline: Baseline,
        journal: Journal,
        hidden: Sequence[str],
        earlier: Mapping[str, Change],
    ) -> list[Change]:
        """A path that an `earlier` run changed keeps the original that that run saw."""
        host_changes = HostChanges(baseline, self._tree)
        found = []
        for path in sorted(self._wanted, key=lambda path: path.split("/")):
            try:
                status = self._tree.status(path)
                old, new = status and self._tree.node(path, status), self._wanted[path]
                mtime = self._times[path] if new else None
                old_mtime = status.st_mtime_ns if status and baseline.is_untouched(status) else None
                if self._tree.matches(path, old, new):
                    # Writing in a directory changes its time, so `apply` needs even the same one.
                    if status and (status.st_mtime_ns != mtime or is_directory(new)):
                        self.touched.append(Change(path, None, new, False, mtime, old_mtime))
                    continue
                stale = self._is_stale(path, old, journal, host_changes.include(path, status))
            except PermissionError:
                self.miss(path, "it cannot be read on the host")
                continue
            if path in earlier:
                old, stale = earlier[path].old, earlier[path].stale
                if essence(old) == essence(new):
                    continue
            elif old and not paths.within_any(path, hidden):
                old = self._with_content(path, old)
            found.append(Change(path, old, new, stale, mtime, old_mtime))
        return found

    def final(self, path: str) -> Change | None:
        """How the run left a path, if that is in its layer."""
        if path not in self._wanted:
            return None
        new = self._wanted[path]
        return Change(path, None, new, mtime=self._times[path] if new else None)

    def _is_stale(self, path: str, old: Node | None, journal: Journal, changed: bool) -> bool:
        """What `apply` itself has put on the host is no change by the host."""
        for ours in (journal.unfinished, journal.written):
            if path in ours and self._tree.matches(path, old, ours[path]):
                return False
        return changed or path in journal.written

    def _with_content(self, path: str, old: Node) -> Node:
        if old.type != "file" or old.size > min(self._room, _KEPT_ORIGINAL):
            return old
        self._room -= old.size
        try:
            content = self._blobs.add(self._tree.chunks(path))
        except OSError:
            return old
        # An edit as it was read would pass for the original.
        return old._replace(content=content, stamp="") if self._tree.node(path) == old else old
