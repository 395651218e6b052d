"""Writing a change set to the host.

Everything is checked before anything is written. Each step is atomic, and a path that already
looks as it should is skipped, so an interrupted apply is finished by running it again.
"""

from __future__ import annotations

import errno
import fnmatch
import os
import re
from collections.abc import Sequence

from .._policy import paths
from .._policy.errors import ConflictError, SandboxError, printable
from .changeset import Blobs, Change, ChangeSet, Node, is_folder
from .hosttree import HostTree


def _above(path: str) -> list[str]:
    return [folder[1:] for folder in paths.ancestors("/" + path)]


def select(changes: ChangeSet, only: Sequence[str]) -> tuple[list[Change], list[dict[str, str]]]:
    """The changes to apply, and the guarded paths that were left out."""
    patterns = [os.path.normpath(pattern) for pattern in only]
    unused = set(patterns)
    chosen, guarded = set(), {}
    for change in changes.changes:
        names = (change.path, *_above(change.path), ".")
        matching = [p for p in patterns if any(p == n or fnmatch.fnmatchcase(n, p) for n in names)]
        unused -= set(matching)
        guard = changes.guard_of(change.path)
        # Naming means spelling it out: a wildcard that happens to match does not count.
        named = any(guard and paths.within(re.split(r"[*?\[]", p)[0], guard) for p in matching)
        if patterns and not matching:
            continue
        if guard and not named:
            guarded[guard] = f"it is protected; to apply it, add --only {guard}"
        else:
            chosen.add(change.path)
    if unused:
        raise SandboxError(f"--only {min(unused)} matches no change; see `sfw-sandbox diff --stat`")
    parents = {folder for path in chosen for folder in _above(path)}
    selected = [
        change
        for change in changes.changes
        if change.path in chosen or (change.path in parents and is_folder(change.new))
    ]
    return selected, [{"path": path, "reason": reason} for path, reason in guarded.items()]


class Application:
    def __init__(self, tree: HostTree, blobs: Blobs, changes: list[Change], *, force: bool) -> None:
        self._tree = tree
        self._blobs = blobs
        self._chosen = {change.path: change for change in changes}
        self._now = {change.path: tree.node(change.path) for change in changes}
        self.left_out: list[dict[str, str]] = []
        self.pending = [c for c in changes if not tree.matches(c.path, self._now[c.path], c.new)]
        self.pending.sort(key=lambda change: change.path.split("/"))
        conflicts = [
            change.path for change in self.pending if not force and self._conflicts(change)
        ]
        _refuse(conflicts, "changed on the host since the run began", "review, then add --force")
        obstacles = [found for change in self.pending if (found := self._obstacle(change))]
        _refuse(list(dict.fromkeys(obstacles)), "is in the way on the host", "move it away")
        for change in self.pending:
            for _ in (
                blobs.chunks(change.new.content) if change.new and change.new.type == "file" else ()
            ):
                pass  # Read through once, to find damage now.

    def _conflicts(self, change: Change) -> bool:
        now, old, new = self._now[change.path], change.old, change.new
        # These are the states that an interrupted apply leaves.
        if now is None and old and new and is_folder(old) != is_folder(new):
            return False
        if now and is_folder(now):
            modes = [node.mode | 0o700 for node in (old, new) if node and is_folder(node)]
            return not (is_folder(new) and not is_folder(old)) and now.mode | 0o700 not in modes
        return change.stale or not self._tree.matches(change.path, now, old)

    def _obstacle(self, change: Change) -> str | None:
        if change.new is None:
            return None
        for folder in _above(change.path):
            if folder in self._chosen:
                if not is_folder(self._chosen[folder].new):
                    return folder
                continue
            if folder not in self._now:
                self._now[folder] = self._tree.node(folder)
            if self._now[folder] and not is_folder(self._now[folder]):
                return folder
        replaces_folder = is_folder(self._now[change.path]) and not is_folder(change.new)
        return self._survivor(change.path) if replaces_folder else None

    def _survivor(self, folder: str) -> str | None:
        for path in self._tree.children(folder):
            if path not in self._chosen:
                return path
            if is_folder(self._now[path]) and (found := self._survivor(path)):
                return found
        return None

    def write(self) -> None:
        tree, now = self._tree, self._now
        for change in self.pending:
            if (node := now[change.path]) and is_folder(node) and node.mode & 0o700 != 0o700:
                tree.set_folder_mode(change.path, node.mode | 0o700)
        for change in reversed(self.pending):
            present, new = now[change.path], change.new
            if present and (new is None or is_folder(present) != is_folder(new)):
                self._remove(change.path, present)
        for path, new in ((change.path, change.new) for change in self.pending if change.new):
            if new.type == "folder":
                tree.make_folder(os.fsencode(path), new.mode)
            elif new.type == "link":
                tree.make_link(os.fsencode(path), os.fsencode(new.content))
            else:
                tree.write_file(os.fsencode(path), self._blobs.chunks(new.content), new.mode)
        for change in reversed(self.pending):
            if change.new and is_folder(change.new):
                tree.set_folder_mode(change.path, change.new.mode)

    def _remove(self, path: str, node: Node) -> None:
        try:
            self._tree.remove(path, is_folder=is_folder(node))
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            self.left_out.append({"path": path, "reason": "the folder still holds other files"})


def _refuse(found: list[str], what: str, fix: str) -> None:
    if found:
        listed = ", ".join(map(printable, found[:5])) + (
            f" and {len(found) - 5} more" if found[5:] else ""
        )
        raise ConflictError(f"conflict: {listed} {what}, so nothing was written; {fix}", found)
