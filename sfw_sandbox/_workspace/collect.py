"""Comparing the upper layer, as the sandbox sends it, with the project on the host."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .._wire import entries
from .changeset import Blobs, Change, Node, guard_of, is_folder
from .hosttree import HostTree

# Originals are kept so that a diff still works once the host has moved on; but deleting a huge
# tree must not copy it.
_KEPT_ORIGINAL, _KEPT_ORIGINALS = 16 << 20, 256 << 20


class Collector:
    def __init__(
        self,
        tree: HostTree,
        blobs: Blobs,
        hidden: Sequence[str],
        began: int,
        applied: Mapping[str, str],
    ) -> None:
        """`began` is in nanoseconds. `applied` has the content that `apply` put at each path."""
        self._tree = tree
        self._blobs = blobs
        self._hidden = hidden
        self._began = began
        self._applied = applied
        self._room = _KEPT_ORIGINALS
        self._wanted: dict[str, Node | None] = {}
        self._emptied: set[str] = set()
        self.left_out: list[dict[str, str]] = []

    def read(self, reader: entries.Reader) -> None:
        for entry in reader:
            path, mode = os.fsdecode(entry.name), entry.mode & 0o777
            if entry.kind == entries.FAILURE:
                self._leave_out(path, os.strerror(entry.mode))
            elif not path:
                continue
            elif entry.kind in (entries.FOLDER, entries.REPLACED):
                self._want(path, Node("folder", mode), merges=entry.kind == entries.FOLDER)
            elif entry.kind == entries.FILE:
                self._want(path, Node("file", mode, entry.size, self._blobs.add(reader.chunks())))
            elif entry.kind == entries.LINK:
                self._want(path, Node("link", content=os.fsdecode(reader.link_target())))
            elif entry.kind == entries.REMOVED:
                self._want(path, None)
            else:
                self._leave_out(path, "a special file")

    def _leave_out(self, path: str, reason: str) -> None:
        self._wanted.pop(path, None)
        self.left_out.append({"path": path or ".", "reason": reason})

    def _want(self, path: str, node: Node | None, *, merges: bool = False) -> None:
        parent = path.rpartition("/")[0]
        if parent and not is_folder(self._wanted.get(parent)):
            self._leave_out(path, "it is not in a folder")
            return
        self._wanted[path] = node
        pending = [] if merges else [path]
        while pending:
            folder = pending.pop()
            if folder not in self._emptied and is_folder(self._tree.node(folder)):
                self._emptied.add(folder)
                try:
                    below = self._tree.children(folder)
                except PermissionError:
                    continue
                below = [child for child in below if entries.is_safe_name(os.fsencode(child))]
                self._wanted |= dict.fromkeys(below)
                pending += below

    def changes(self) -> list[Change]:
        found = []
        for path in sorted(self._wanted, key=lambda path: path.split("/")):
            new = self._wanted[path]
            old, changed_at = self._tree.look(path) or (None, 0)
            if self._tree.matches(path, old, new):
                continue
            old = old and self._with_content(path, old)
            touched = old is not None and old.type != "folder" and changed_at >= self._began
            ours = old is not None and bool(old.content) and self._applied.get(path) == old.content
            found.append(Change(path, old, new, touched and not ours))
        return found

    def _with_content(self, path: str, old: Node) -> Node:
        is_hidden = (guard_of(path, self._hidden) or "") in self._hidden
        if old.type != "file" or is_hidden or old.size > min(self._room, _KEPT_ORIGINAL):
            return old
        self._room -= old.size
        try:
            return old._replace(content=self._blobs.add(self._tree.chunks(path)), stamp="")
        except PermissionError:
            return old
