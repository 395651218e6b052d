"""Where a stored set stands now: what of it has been applied, and what the host has overtaken."""

from contextlib import suppress

from .._config.errors import SandboxError
from .._fs import gitindex
from .._store.records import Record
from .._sys import paths
from . import stored
from .changeset import GIT_INDEX, Change, ChangeSet, essence, in_order
from .hosttree import HostTree
from .journal import Journal
from .ledger import Ledger
from .preflight import Preflight
from .storage import Blobs, Storage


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
        indexes = [change for change in in_git if GIT_INDEX.fullmatch(change.path)]
        refreshed = {c.path for c in indexes if indexes == in_git or self._is_refreshed(c)}
        return [change for change in changes if change.path not in refreshed]

    def _is_refreshed(self, index: Change, tree: HostTree | None = None) -> bool:
        """Whether the run's index, or with `tree` the host's, stages what the original did."""
        old, new = index.old, tree.node(index.path) if tree else index.new
        if not (old and new and old.content and old.type == new.type == "file"):
            return False
        chunks = tree.chunks(index.path) if tree else self._blobs.chunks(new.content)
        directory = gitindex.git_directory(self._set.directory)
        original = gitindex.Index(directory, b"".join(self._blobs.chunks(old.content)))
        return original.stages_the_same_as(gitindex.Index(directory, b"".join(chunks)))

    def outdated(self, tree: HostTree) -> list[str]:
        """Paths where such a run would get an old copy of what the host has changed."""
        changes = [
            change
            for change in self.rebased(self.carried())
            # An editor's `git status` is no change.
            if change.stale
            or not (GIT_INDEX.fullmatch(change.path) and self._is_refreshed(change, tree))
        ]
        checked = Preflight(tree, changes)
        return list(dict.fromkeys([*checked.conflicts(self.journal), *checked.obstacles()]))

    def unapplied(self) -> list[Change]:
        return [
            change
            for change in self.carried()
            if not GIT_INDEX.fullmatch(change.path) and not self.ledger.is_superseded(change)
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
