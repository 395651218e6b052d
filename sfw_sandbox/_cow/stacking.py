"""Starting a run from a change set that is kept: `--continue` and `--from`."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress

from .._model.errors import SandboxError, printable
from .._plan import state
from .._plan.plan import Plan
from .._store.records import Fields, Record
from .._store.registry import Registry
from .._sys import paths
from .._wire import entries
from .._wire.entries import Entry
from . import stored
from .changeset import GIT_INDEX, Change, is_directory
from .hosttree import HostTree
from .journal import Contents, Journal
from .storage import Blobs, Storage

_NO_ROOM = (errno.ENOSPC, errno.EFBIG)


class Base:
    """`changes` are those that the host does not have yet, by path."""

    def __init__(self, plan: Plan) -> None:
        assert plan.base and plan.boot.cow
        record = Registry().record(plan.base)
        self.id = record.id
        found, self._listing = stored.borrow(record, _ended, plan.boot.cow)
        self._blobs = Blobs(record.path)
        self.hidden, self.undone = found.hidden, found.undone
        self.notices = []
        if not found.changes:
            self.notices.append(
                f"{self.id} changed nothing, so this run starts afresh; for an earlier set, see "
                "`sfw-sandbox ps` and add --from ID"
            )
        journal = Journal(record.path)
        self.changes = {c.path: c for c in found.changes if not journal.has_written(c)}
        in_git = [path for path in self.changes if paths.within(path, ".git")]
        if all(map(GIT_INDEX.fullmatch, in_git)):
            for path in in_git:  # Only refreshed, and the host's may have moved on.
                del self.changes[path]
        try:
            if found.incomplete:
                raise self._refusal(
                    f"it is incomplete ({found.incomplete})", "name another with --from"
                )
            if found.changes:
                self._check_places(plan, found.directory, found.git_directory)
        except SandboxError:
            self.close()
            raise

    def _check_places(self, plan: Plan, directory: str, git_directory: str | None) -> None:
        if directory != plan.boot.cow:
            raise self._refusal(f"it is for {directory}", "change to that directory, or add --repo")
        if git_directory != plan.boot.cow_git and any(
            paths.within(p, ".git") for p in self.changes
        ):
            raise self._refusal("its git directory is not mounted as it was", "use the same mounts")
        pointer = directory + "/.git" if git_directory else None
        # Restoring into such a mount would write to the host, or lose that part.
        covered = tuple(
            paths.rebase(bind.destination, top, name).strip("/") + "/"
            for top, name in ((directory, "/"), (git_directory, "/.git"))
            for bind in plan.boot.binds
            if top and bind.named and paths.within(bind.destination, top)
            if bind.destination not in (top, pointer)
        )
        for path in self.changes:
            if (path + "/").startswith(covered):
                raise self._refusal(
                    f"a mount covers its {path}", "drop that mount, or apply it first"
                )

    def _refusal(self, why: str, fix: str) -> SandboxError:
        return SandboxError(f"cannot go on from {self.id}: {printable(why)}; {fix}")

    def failure(self, error: OSError) -> SandboxError:
        fix = "raise --tmp-mib" if error.errno in _NO_ROOM else "move that path aside on the host"
        return self._refusal(f"{error.filename}: {error.strerror}", fix)

    def stream(self) -> Iterator[bytes]:
        """For the worker. What is in the way goes first, and innermost first."""
        ordered = sorted(self.changes.values(), key=lambda change: change.path.split("/"))
        for change in reversed(ordered):
            if change.new is None:
                yield Entry(entries.REMOVED, os.fsencode(change.path)).encode()
        first_names: dict[str, bytes] = {}
        for change in ordered:
            yield from self._entry(change, first_names)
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
            yield Entry(entries.FILE, name, new.mode, new.size, change.mtime).encode()
            yield from self._blobs.chunks(new.content)

    def lend_blobs(self, storage: Storage) -> None:
        """The originals are taken now, so that the new set is whole even if this one is removed."""
        state.make_directory(storage.blobs.directory)
        storage.blobs.earlier = self._blobs
        for old in (change.old for change in self.changes.values()):
            if old and old.type == "file" and old.content:
                storage.retained.add(old.content)
                if not storage.blobs.adopt(old.content):
                    storage.blobs.add(self._blobs.chunks(old.content))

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


def applied_before(record: Record) -> Contents:
    """What `apply` has written from the sets that this one went on from."""
    written: Contents = {}
    seen = {record.id}
    with suppress(SandboxError):
        while (base := record.read().get("base")) and base not in seen:
            seen.add(base)
            record = Registry().record(base)
            written = Journal(record.path).written | written
    return written


def rebased(changes: list[Change], written: Contents, tree: HostTree) -> list[Change]:
    """What an earlier set has put on the host is no change by the host."""
    return [
        change._replace(old=written[change.path], stale=False)
        if change.path in written
        and tree.matches(change.path, tree.node(change.path), written[change.path])
        else change
        for change in changes
    ]
