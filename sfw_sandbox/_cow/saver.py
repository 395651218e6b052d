"""One save: asking the worker what jobs have written, and adding that to the stored set."""

import functools
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._config.errors import SandboxError
from .._fs import guards
from .._fs.mounts import USER
from .._runsc.handle import Handle
from .._runsc.plan import Plan
from .._store.records import Record
from .._sys import host, paths, system
from .baseline import Baseline
from .changeset import GIT_HISTORY, GIT_INDEX, ChangeSet, in_order
from .collect import Collector
from .follower import Follower
from .indexmarks import IndexMarks
from .journal import Journal
from .link import Link
from .stacking import Base
from .storage import Storage
from .work import Work


class Saver:
    def __init__(
        self, handle: Handle, plan: Plan, record: Record, link: Link, baseline: Baseline
    ) -> None:
        assert plan.boot.workspace
        self._workspace = plan.boot.workspace
        self._handle = handle
        self._plan = plan
        self._record = record
        self._link = link
        self._storage = Storage(record.path)
        self.blobs = self._storage.blobs
        self.work = Work(baseline, self.blobs, record.id, record.created_at)
        self._marks = IndexMarks(self._workspace, plan.boot.masks())
        # What the host has under a mount is not what the command saw there.
        mounts = [bind.destination for bind in plan.boot.binds() if bind.origin == USER]
        self._hidden = self._names([*plan.untrusted.guarded, *mounts])
        self._has_sought_git = False
        self._secrets: set[str] = set()
        self._undone: set[str] = set()
        self._unstored: set[str] = set()
        self._absorbed: object = None

    def _names(self, found: Iterable[str]) -> list[str]:
        top = self._workspace.directory
        return [os.path.relpath(p, top) for p in found if paths.within(p, top) and p != top]

    def go_on_from(self, base: Base) -> None:
        restoring = system.Task(lambda: base.restore(self._link))
        try:
            base.share_content(self.blobs)
            base.lend_review(self._record)
            self._hidden += base.hidden
            self._secrets, self._undone = set(base.secrets), set(base.undone)
            self.work.go_on_from(base.changes, base.put_back, base.touched)
            self._protect()
            self._write(is_final=False)
        finally:
            restoring.join()
        if restoring.error:
            raise restoring.error

    @property
    def is_behind(self) -> bool:
        """Whether there is work that we know of, and could not store."""
        return bool(self._unstored or self.work.unsaved)

    def save(self, follower: Follower, *, is_final: bool) -> ChangeSet | None:
        """The final one returns the set, unless that holds no work."""
        self.take(follower, is_final=is_final)
        self.absorb(follower)
        return self._write(is_final=is_final)

    def take(self, follower: Follower, *, is_final: bool) -> None:
        """Bring `work` up to date, without storing its listing."""
        staleness = follower.staleness()
        seen_below = functools.partial(self.work.seen_below, staleness=staleness)
        collector = Collector(self.blobs, self._marks, seen_below)
        self._link.read_changes(self._unstored, collector.read)
        if collector.wanted or collector.left_out:
            self._protect(follower.veiled, seeks_git=is_final)
            self.work.take(collector, follower.staleness())
        self._unstored = collector.unstored
        if collector.error:
            raise collector.error

    def _protect(self, veiled: Iterable[str] = (), *, seeks_git: bool = False) -> None:
        if seeks_git or not self._has_sought_git:
            self._has_sought_git = True
            # Every `.git` is protected by its name, and its originals are no secret.
            found = self._names(guards.git_directories(self._workspace.directory))
            self._hidden += [path for path in found if not guards.guard_of(path, ())]
        # Some masks may have come since the boot.
        masks = {
            self._workspace.name_of(mask.hides): mask for mask in self._handle.masks_in_force()
        }
        self._secrets |= {path for path in masks if path and masks[path].is_found}
        self.work.hidden = list(
            dict.fromkeys([*self._hidden, *filter(None, masks), *self._secrets, *sorted(veiled)])
        )

    def absorb(self, follower: Follower) -> None:
        """Take in what `apply` has done, unless it is still at work."""
        status = host.status(self._record.path + "/applied.json")
        if not status or (status.st_ino, status.st_ctime_ns) == self._absorbed:
            return
        with self._record.lock("lock") as lock:
            if lock.acquire(wait=False):
                if (journal := Journal(self._record.path)).written:
                    follower.absorb(journal.written)
                    self._write(is_final=False)
                    journal.absorb()
                else:
                    self._absorbed = status.st_ino, status.st_ctime_ns

    def _write(self, *, is_final: bool) -> ChangeSet | None:
        work, storage = self.work, self._storage
        found: ChangeSet | None = None
        if is_final and not work.left_out and all(map(GIT_INDEX.fullmatch, work.changes)):
            # New times alone are no work to review, but `apply` still sets them.
            found = self._set_of(work.touched)._replace(changes=[], put_back=())
            self._rewrite(found if found.touched else None)
            return None
        if is_final or (work.unsaved and storage.wants_rewriting):
            found = self._set_of({*work.changes, *work.put_back, *work.touched})
            if work.unsaved or storage.appended_bytes or not storage.is_written:
                self._rewrite(found)
        elif work.unsaved:
            storage.append(self._set_of(work.unsaved).encode_update(work.unsaved))
        work.unsaved = set()
        return found.cut_off(found.incomplete) if found and found.incomplete else found

    def _rewrite(self, found: ChangeSet | None) -> None:
        """If the stored listing has it all, this only tidies up, and nobody must wait for room."""
        try:
            self._storage.commit(found)
        except OSError:
            if self.work.unsaved or not self._storage.is_written:
                raise

    def _set_of(self, wanted: Iterable[str]) -> ChangeSet:
        work, top, wanted = self.work, self._workspace.directory, list(wanted)
        changes, put_back, touched = (
            in_order(kept[path] for path in wanted if path in kept)
            for kept in (work.changes, work.put_back, work.touched)
        )
        return ChangeSet(
            top,
            top[len(self._plan.advice.repository or top) + 1 :],
            list(work.hidden),
            changes,
            [{"path": path or ".", "reason": why} for path, why in work.left_out.items()],
            work.incomplete,
            self._workspace.git_directory,
            sorted(self._undone - work.changes.keys()),
            put_back,
            touched,
            sorted(self._secrets),
        )

    def waiting(self) -> dict[str, Any] | None:
        """Of git's own files, only a branch that has moved is work."""
        work = [
            path
            for path in self.work.changes
            if not GIT_HISTORY.fullmatch(path) or path.startswith(".git/refs/")
        ]
        return self._set_of(work).summary(self._record.id) | {"is_live": True} if work else None

    def salvage(self) -> ChangeSet | None:
        """After a last save that failed: store what did fit, and return whatever is stored."""
        with suppress(OSError):
            self._write(is_final=True)
        return self.stored()

    def stored(self) -> ChangeSet | None:
        with suppress(OSError, SandboxError):
            return self._storage.load()
        return None

    def close(self) -> None:
        self.work.close()
