"""Where a stored set stands now: what of it has been applied, and what the host has overtaken."""

from collections.abc import Callable
from contextlib import suppress

from .._config.errors import SandboxError
from .._fs import secretnames
from .._fs.hiding import Hiding, Judge
from .._store.records import Record
from .._sys import paths
from . import merging, stored
from .blobs import Blobs
from .changeset import GIT_HISTORY, GIT_INDEX, GIT_REFERENCE, Change, ChangeSet, essence, in_order
from .hosttree import HostTree
from .journal import Journal
from .ledger import Ledger
from .merging import Merged
from .preflight import Preflight
from .storage import Storage


class Standing:
    def __init__(self, record: Record, found: ChangeSet) -> None:
        self._record = record
        self._set = found
        self._blobs = Blobs(record.path)
        self.journal = Journal(record.path)
        self.ledger = Ledger(found.directory)
        # By another set of its stack. Where this set has been applied, its own journal knows best.
        self._written = self.ledger.written(
            c for c in (*found.changes, *found.put_back) if c.path not in self.journal.written
        )

    def is_written(self, change: Change) -> bool:
        return self.journal.has_written(change) or self._is_written_by_another(change)

    def _is_written_by_another(self, change: Change) -> bool:
        return change.path in self._written and self._written[change.path] == essence(change.new)

    def with_put_back(self, tree: HostTree) -> ChangeSet:
        """To put a path back is a change after all, once the version before it is on the host."""
        due, waiting = [], []
        for change in self._set.put_back:
            if change.path not in self._written and change.path not in self.journal.written:
                waiting.append(change)
            elif not self.is_written(change) and self._host_has_written(change.path, tree):
                due.append(change._replace(old=tree.node(change.path)))
        return self._set._replace(changes=in_order([*self._set.changes, *due]), put_back=waiting)

    def _host_has_written(self, path: str, tree: HostTree) -> bool:
        return path in self._written and tree.matches(path, tree.node(path), self._written[path])

    def rebased(self, changes: list[Change]) -> list[Change]:
        """Once another set has written a path, the host is compared with what that one wrote."""
        return [
            change._replace(old=self._written[change.path], stale=False)
            if change.path in self._written
            else change
            for change in changes
        ]

    def taken_back(self, changes: list[Change], tree: HostTree) -> list[str]:
        """Paths that another set wrote just as this one would, and the host has changed since."""
        return [
            change.path
            for change in changes
            if self._is_written_by_another(change) and not self._host_has_written(change.path, tree)
        ]

    def left_undone(self, tree: HostTree) -> list[str]:
        """Of the paths that an earlier release noted as put back, those that need to be."""
        if not self._set.undone:
            return []
        makers = stored.makers(self._record)[:-1]
        changes = [Change(path, None, None, makers=makers) for path in self._set.undone]
        written = self.ledger.written(changes)
        return [p for p, node in written.items() if tree.matches(p, tree.node(p), node)]

    def carried(self) -> list[Change]:
        """What a run that goes on from this set starts with. All else follows the host."""
        changes = [change for change in self._set.changes if not self.is_written(change)]
        in_git = [change for change in changes if paths.within(change.path, ".git")]
        if all(GIT_INDEX.fullmatch(change.path) for change in in_git) and self._set.version < 3:
            return [change for change in changes if change not in in_git]  # It was only refreshed.
        return changes

    def merges(self, changes: list[Change], tree: HostTree) -> dict[str, Merged]:
        """For each of these that can be merged with what the host has now."""
        stack = [Blobs(record.path) for record, _ in stored.stack(self._record)[:-1]]
        own = {change.path for change in self._set.changes if not self.is_written(change)}

        def read(name: str) -> bytes:
            return next((blobs for blobs in stack if blobs.has(name)), self._blobs).content(name)

        found = {change.path: merging.merge(change, tree, read, own) for change in changes}
        return {path: merged for path, merged in found.items() if merged}

    def with_late_secrets(self, tree: HostTree) -> ChangeSet:
        """The host may have put a secret into a file since the run changed it."""
        found, judge = self._set, Judge(Hiding([tree.real_path(""), tree.real_path(".git")]))
        shown = (self._record.read().get("reach") or {}).get("masks", ())
        late = [
            change.path
            for change in found.changes
            if secretnames.kind_of("/" + change.path) and not found.guard_of(change.path)
            if not self.is_written(change)
            if not tree.matches(change.path, tree.node(change.path), change.old)
            if f"show {(real := tree.real_path(change.path))}" not in shown and judge.mask_for(real)
        ]
        return found._replace(hidden=[*found.hidden, *late], secrets=[*found.secrets, *late])

    def go_on(
        self, tree: HostTree, is_hidden: Callable[[str], object]
    ) -> tuple[list[Change], dict[str, Merged], list[str]]:
        """For a run that starts from this set: its changes, the merges among them, and conflicts.

        Git's own files stay the run's, as they would in a sandbox that had never ended. So does
        a file that `is_hidden`, since a merge would show the host's.
        """
        carried = {change.path: change for change in self.carried()}
        checked = Preflight(tree, self.rebased(list(carried.values())))
        conflicts = dict.fromkeys(checked.conflicts(self.journal))
        conflicts = {path: None for path in conflicts if not is_hidden(path)}
        clashing = [change for change in checked.pending if change.path in conflicts]
        merged = self.merges(clashing, tree) if clashing else {}
        changes = [
            merged[c.path].change if c.path in merged else carried[c.path] for c in checked.pending
        ]
        outdated = [
            path for path in conflicts if not (path in merged or GIT_HISTORY.fullmatch(path))
        ]
        changes = [
            change
            for change in changes
            if essence(change.old) != essence(change.new) or change.stale
        ]
        return changes, merged, list(dict.fromkeys([*outdated, *checked.obstacles()]))

    def unapplied(self) -> list[Change]:
        """Of git's own files, only a branch is work: objects and logs go with those."""
        return [
            change
            for change in self.carried()
            if not GIT_HISTORY.fullmatch(change.path) or GIT_REFERENCE.fullmatch(change.path)
            if not self.ledger.is_superseded(change)
        ]


def holds_work(record: Record) -> bool:
    """Whether removing an ended record would lose a change. In doubt it would."""
    with suppress(SandboxError, OSError):
        if not (found := Storage(record.path).load()):
            return False
        found = stored.completed(record, found)
        if not found.put_back and not Standing(record, found).unapplied():
            return False
        with HostTree.open(found.directory, found.git_directory) as tree:
            found = Standing(record, found).with_put_back(tree)
            changes = Standing(record, found).unapplied()
            return not all(tree.matches(c.path, tree.node(c.path), c.new) for c in changes)
    return True
