"""Writing a change set to the host.

Everything is checked before anything is written. Each step is atomic, and a path that already
looks as it should is skipped, so an interrupted apply is finished by running it again.
"""

import errno
import os
from collections.abc import Container, Iterable

from .._config.errors import SandboxError, printable
from . import times
from .blobs import Blobs
from .changeset import Change, ChangeSet, Node, is_directory
from .hosttree import HostTree
from .journal import Journal
from .preflight import Preflight, above
from .selection import Selection


def select(
    changes: ChangeSet, selection: Selection, history: Container[str] = ()
) -> tuple[list[Change], list[dict[str, str]]]:
    """The changes to apply, and the guarded paths that were left out.

    Git's `history` is neither, since commits come back in their own way.
    """
    chosen, guarded = set(), {}
    for change in selection.among(changes.changes):
        guard = changes.guard_of(change.path)
        if change.path in history:
            continue
        if guard and guard in changes.secrets:
            guarded[guard] = (
                f"the run did not see its secrets; to change it, run with --show {guard}"
            )
        elif guard and not selection.names(change.path, guard):
            guarded[guard] = f"it is protected; to apply it, add --only {guard}"
        else:
            chosen.add(change.path)
    parents = {directory for path in chosen for directory in above(path)}
    selected = [
        change
        for change in changes.changes
        if change.path in chosen or (change.path in parents and is_directory(change.new))
    ]
    return selected, [{"path": path, "reason": reason} for path, reason in guarded.items()]


def spare_moved_files(
    changes: ChangeSet, selected: list[Change], tree: HostTree
) -> tuple[list[Change], list[dict[str, str]]]:
    """Take out the deletions whose content the run put only in a protected path that stays out."""
    chosen = {change.path for change in selected}
    withheld = [c for c in changes.changes if c.path not in chosen and changes.guard_of(c.path)]
    written = {change.new.content for change in selected if change.new}
    hiding: dict[int, dict[str, str]] = {}
    for path, new in ((change.path, change.new) for change in withheld):
        if new and new.type == "file" and new.size and new.content not in written:
            hiding.setdefault(new.size, {})[new.content] = path
    spared = {}
    for change in selected:
        old = change.old
        if old and change.new is None and old.size in hiding:
            now = tree.node(change.path)
            content = now and now.type == "file" and tree.digest(change.path)
            if content and content in hiding[old.size]:
                spared[change.path] = f"it was moved to the protected {hiding[old.size][content]}"
    kept = [change for change in selected if change.path not in spared]
    return kept, [{"path": path, "reason": reason} for path, reason in spared.items()]


def spare_moved_out(
    selected: list[Change], tree: HostTree, moved_out: Iterable[str]
) -> tuple[list[Change], list[dict[str, str]]]:
    """Take out the deletions whose content is only in the scratch of a sandbox that still runs."""
    real = set(moved_out)
    spared = [c for c in selected if real and c.new is None and tree.real_path(c.path) in real]
    reason = "it was moved out of the project, where it is not the host's; move it back, or --force"
    kept = {path for change in spared for path in (change.path, *above(change.path))}
    rest = [change for change in selected if change.new or change.path not in kept]
    return rest, [{"path": change.path, "reason": reason} for change in spared]


class Application:
    """Making it checks everything, and raises if anything is wrong."""

    def __init__(
        self,
        tree: HostTree,
        directory: str,
        blobs: Blobs,
        journal: Journal,
        changes: list[Change],
        touched: list[Change],
        *,
        force: bool,
    ) -> None:
        self._tree = tree
        self._blobs = blobs
        self._journal = journal
        self._changes = changes
        self._checked = Preflight(tree, changes)
        self._link_groups: dict[Node, str] = {}
        self.pending = self._checked.pending
        self.left_out: list[dict[str, str]] = []
        if force:
            self._checked.refuse_overwritten_history(journal)
        else:
            self._checked.refuse_conflicts(journal)
        self._checked.refuse_obstacles(directory)
        self._checked.check_content(blobs)
        written = {change.path for change in self.pending}
        self._retimed = [
            change
            for change in (*changes, *touched)
            if change.path not in written
            and not is_directory(change.new)
            and times.is_due(change, tree)
        ]
        there = [change for change in touched if is_directory(self._checked.node(change.path))]
        self._times = times.of_directories([*changes, *there], tree)
        self._times |= {c.path: c.mtime for c in self._retimed if c.mtime is not None}

    def write(self, merged: list[Change]) -> None:
        """Deletions come last, so that a file that was moved is never in neither place.

        `merged` has the set's own versions of the files that were merged, for the journal.
        """
        self._journal.begin(self.pending)
        before = self._checked.node
        for change in self.pending:
            if (node := before(change.path)) and self._checked.must_open_up(change.path):
                self._tree.set_directory_mode(change.path, node.mode | 0o700)
        retyped = {
            change.path
            for change in self.pending
            if change.new
            and before(change.path)
            and is_directory(before(change.path)) != is_directory(change.new)
        }
        in_the_way = {
            change.path
            for change in self.pending
            if before(change.path) and not retyped.isdisjoint([change.path, *above(change.path)])
        }
        for change in reversed(self.pending):
            if change.path in in_the_way:
                self._remove(change.path)
        for change in self.pending:
            if change.new:
                self._put(
                    change.path, change.new, change.mtime, is_cleared=change.path in in_the_way
                )
        for change in reversed(self.pending):
            if change.new is None and change.path not in in_the_way:
                self._remove(change.path)
            elif change.new and is_directory(change.new):
                self._tree.set_directory_mode(change.path, change.new.mode)
        for path, time in self._times.items():
            self._tree.set_time(path, time)
        # A live sandbox must not take a new time for a change by the host.
        self._journal.finish([*self._changes, *self._retimed, *merged])

    def _put(self, path: str, new: Node, mtime: int | None, *, is_cleared: bool) -> None:
        name = os.fsencode(path)
        if new.type == "folder":
            self._tree.make_directory(name, new.mode)
            return
        if not is_cleared:
            self._check_again(path)
        if new.type == "link":
            self._tree.make_link(name, os.fsencode(new.content))
            if mtime is not None:
                self._tree.set_time(path, mtime)
        elif not self._link_to_twin(path, new):
            self._tree.write_file(name, self._blobs.chunks(new.content), new.mode, mtime)
            if new.link_group:
                self._link_groups[new] = path

    def _link_to_twin(self, path: str, new: Node) -> bool:
        if new not in self._link_groups:
            return False
        twin = self._link_groups[new]
        try:
            self._tree.make_hard_link(os.fsencode(path), os.fsencode(twin))
        except OSError:
            return False  # This file system has no hard links, or no more of them.
        return True

    def _remove(self, path: str) -> None:
        node = self._checked.node(path)
        if not is_directory(node):
            self._check_again(path)
        try:
            self._tree.remove(path, is_directory=is_directory(node))
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            if node and self._checked.must_open_up(path):
                self._tree.set_directory_mode(path, node.mode)
            self.left_out.append({"path": path, "reason": "the directory still holds other files"})

    def _check_again(self, path: str) -> None:
        """A large set takes a while, and an editor may save meanwhile."""
        was, now = (
            status and (status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns)
            for status in (self._checked.status(path), self._tree.status(path))
        )
        if was != now:
            raise SandboxError(
                f"{printable(path)} changed on the host just now, so the rest was not written; "
                "apply again"
            )
