"""Starting a run from a change set that is kept: `--continue` and `--from`."""

import errno
import os
import time
from collections.abc import Iterator

from .._config.errors import ConflictError, SandboxError, describe, printable
from .._config.result import Result
from .._fs import state
from .._runsc.plan import Plan
from .._store.records import Fields, Record
from .._store.registry import Registry
from .._sys import host, paths
from .._wire import entries
from .._wire.entries import Entry
from . import stored, times
from .changeset import Change, ChangeSet, in_order, is_directory
from .hosttree import HostTree
from .indexmarks import IndexMarks
from .journal import Contents, Journal
from .preflight import above, listed
from .standing import Standing
from .storage import Blobs, Storage

_NO_ROOM = (errno.ENOSPC, errno.EFBIG)


class Base:
    """`changes` are those that the host does not have yet, by path."""

    def __init__(self, plan: Plan) -> None:
        assert plan.base and plan.boot.workspace
        self._workspace = plan.boot.workspace
        self._record = Registry().record(plan.base)
        self.id = self._record.id
        found, self._listing = stored.borrow(self._record, _ended, self._workspace.directory)
        self._blobs = Blobs(self._record.path)
        # A secret that the set leaves alone is for the next run to judge, which may show it.
        self.secrets = [change.path for change in found.changes if change.path in found.secrets]
        self.hidden = [p for p in found.hidden if p not in found.secrets or p in self.secrets]
        self.undone = found.undone
        self._marks = IndexMarks(self._workspace, plan.boot.masks())
        self.changes: dict[str, Change] = {}
        self.put_back: dict[str, Change] = {}
        self._touched: list[Change] = []
        self._dropped: set[str] = set()
        self.notices = []
        if not found.changes:
            self.notices.append(
                f"{self.id} changed nothing, so this run starts afresh; for an earlier set, see "
                "`sfw-sandbox ps` and add --from ID"
            )
        try:
            if found.incomplete:
                raise self._refusal(
                    f"it is incomplete ({found.incomplete})", "name another with --from"
                )
            if found.directory == self._workspace.directory:
                self._take(plan, found)
            elif found.changes:
                raise self._refusal(
                    f"it is for {found.directory}", "change to that directory, or add --repo"
                )
        except BaseException:
            self.close()
            raise

    def _take(self, plan: Plan, found: ChangeSet) -> None:
        try:
            with HostTree.open(found.directory, self._workspace.git_directory) as tree:
                found = Standing(self._record, found).with_put_back(tree)
                standing = Standing(self._record, found)
                self.changes = {change.path: change for change in standing.carried()}
                self.put_back = {change.path: change for change in found.put_back}
                self._dropped = {change.path for change in found.changes} - set(self.changes)
                covered = self._check_mounts(plan, found)
                if outdated := standing.outdated(tree):
                    raise self._conflict(outdated)
                self._touched = [
                    change
                    for change in (*found.changes, *found.touched)
                    if change.path not in self.changes
                    and not found.guard_of(change.path)
                    and not (change.path + "/").startswith(covered)
                    and times.is_due(change, tree)
                ]
        except OSError as error:
            raise self._refusal(describe(error), "check that path's rights") from None

    def _check_mounts(self, plan: Plan, found: ChangeSet) -> tuple[str, ...]:
        """Returns the paths that mounts cover, each with a slash."""
        directory, git_directory = found.directory, found.git_directory
        if git_directory != self._workspace.git_directory and any(
            paths.within(p, ".git") for p in self.changes
        ):
            raise self._refusal("its git directory is not mounted as it was", "use the same mounts")
        pointer = directory + "/.git" if git_directory else None
        # Restoring into such a mount would write to the host, or lose that part.
        covered = tuple(
            paths.rebase(bind.destination, top, name).strip("/") + "/"
            for top, name in ((directory, "/"), (git_directory, "/.git"))
            for bind in plan.boot.mounts
            if top and bind.is_fixed and paths.within(bind.destination, top)
            if bind.destination not in (top, pointer)
        )
        for path in self.changes:
            if (path + "/").startswith(covered):
                raise self._refusal(
                    f"a mount covers its {path}", "drop that mount, or apply it first"
                )
        return covered

    def _conflict(self, outdated: list[str]) -> ConflictError:
        refusal = self._refusal(
            f"{listed(outdated)} changed on the host since, and the run would get an old copy",
            f"take the rest with `sfw-sandbox apply {self.id} --exclude PATH` and go on with "
            f"--cow; `sfw-sandbox diff {self.id}` still has the set's version",
        )
        return ConflictError(str(refusal), outdated)

    def _refusal(self, why: str, fix: str) -> SandboxError:
        return SandboxError(f"cannot go on from {self.id}: {printable(why)}; {fix}")

    def failure(self, error: OSError) -> SandboxError:
        fix = "raise --tmp-mib" if error.errno in _NO_ROOM else "move that path aside on the host"
        return self._refusal(f"{error.filename}: {error.strerror}", fix)

    def stream(self) -> Iterator[bytes]:
        """For the worker. What is in the way goes first, and innermost first."""
        ordered = in_order(self.changes.values())
        for change in reversed(ordered):
            if change.new is None:
                yield Entry(entries.REMOVED, os.fsencode(change.path)).encode()
        first_names: dict[str, bytes] = {}
        for change in ordered:
            yield from self._entry(change, first_names)
        # Last, and innermost first, since each step disturbs the time of the directory above it.
        others = [change for change in ordered if change.new and change.new.type != "file"]
        for change in reversed(in_order([*others, *self._touched])):
            yield Entry(entries.UNREAD, os.fsencode(change.path), time=change.mtime or 0).encode()
        yield Entry(entries.END).encode()

    def _entry(self, change: Change, first_names: dict[str, bytes]) -> Iterator[bytes]:
        new, name = change.new, os.fsencode(change.path)
        if new is None:
            return
        if is_directory(new):
            yield Entry(entries.DIRECTORY, name, new.mode).encode()
        elif new.type == "link":
            target = os.fsencode(new.content)
            yield Entry(entries.LINK, name, 0, len(target)).encode() + target
        elif first := first_names.get(new.link_group):
            yield Entry(entries.HARD_LINK, name, 0, len(first)).encode() + first
        else:
            if new.link_group:
                first_names[new.link_group] = name
            yield Entry(entries.FILE, name, new.mode, new.size, change.mtime or 0).encode()
            chunks = self._marks.added(change.path, new.size, self._blobs.chunks(new.content))
            yield from map(bytes, chunks)

    def lend_blobs(self, storage: Storage) -> None:
        """The originals are taken now, so that the new set is whole even if this one is removed."""
        state.make_directory(storage.blobs.directory)
        storage.blobs.earlier = self._blobs
        originals = [change.old for change in self.changes.values()]
        for old in originals + [change.new for change in self.put_back.values()]:
            if old and old.type == "file" and old.content:
                storage.retained.add(old.content)
                if not storage.blobs.adopt(old.content):
                    storage.blobs.add(self._blobs.chunks(old.content))

    def lend_review(self, record: Record) -> None:
        """What `diff` has not shown of this set is still unseen in the next."""
        if (shown := last_review(self._record)) is not None:
            kept = {path: node for path, node in shown.items() if path not in self._dropped}
            Journal(record.path).note_review(kept)

    def close(self) -> None:
        if self._listing:
            self._listing.close()


def _ended(record: Record) -> Fields:
    fields = record.read()
    if fields["state"] not in ("ended", "lost"):
        raise SandboxError(
            f"{record.id} is still running, so its changes are not final; end it, or add "
            f"--from {fields.get('base') or 'ID'}"
        )
    return fields


def last_review(record: Record) -> Contents | None:
    """What `diff` last showed of this set, or else of the nearest one that it went on from."""
    reviews = (Journal(each.path).reviewed() for each, _ in reversed(stored.stack(record)))
    return next((shown for shown in reviews if shown is not None), None)


def store_without(record: Record, found: ChangeSet, outdated: list[str]) -> str:
    """Store a copy of a set that lacks these paths and all below them. Returns its id."""
    # Half of git's files would make a broken repository.
    tops = {".git" if paths.within(path, ".git") else path for path in outdated}
    changes = [c for c in found.changes if tops.isdisjoint([c.path, *above(c.path)])]
    # A directory cannot give way to a file while the host's version of something in it stays.
    holders = {directory for path in tops for directory in above(path)}
    changes = [c for c in changes if c.path not in holders or is_directory(c.new)]
    rest = found._replace(changes=changes)

    def populate(directory: str) -> None:
        storage = Storage(directory)
        state.make_directory(storage.blobs.directory)
        storage.blobs.earlier = earlier = Blobs(record.path)
        for name in filter(None, rest.blob_names()):
            if not storage.blobs.adopt(name):
                storage.blobs.add(earlier.chunks(name))
        storage.commit(rest)

    fields: Fields = {"id": host.new_id(), "kind": "changes", "command": [], "cow": True}
    fields |= {"directory": record.read()["directory"], "project": found.directory}
    copy = Registry().claim(fields | {"base": record.id, "started_at": time.time()}, populate)
    assert copy
    try:
        if (shown := last_review(record)) is not None:
            Journal(copy.path).note_review(shown)
        copy.end(Result("exited", 0, id=copy.id, changes=rest.summary(copy.id)))
    finally:
        copy.release()
    return copy.id
