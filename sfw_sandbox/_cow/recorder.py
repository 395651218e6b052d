"""Keeping a sandbox's copy-on-write changes in a record, however its run ends."""

import errno
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from .._config.errors import SandboxError, TooLargeError, describe_failure
from .._config.result import Result, ended_by
from .._config.units import MIB
from .._fs import guards
from .._fs.masks import Mask
from .._fs.mounts import USER
from .._runsc import cancellation
from .._runsc.answers import Caps, FileError, expect_success
from .._runsc.lease import STORE, Attachment, Ending, Lease
from .._runsc.plan import Plan
from .._store import unchanged
from .._store.records import Fields, Record
from .._store.registry import Registry
from .._sys import paths
from .._wire import entries
from .._wire.writing import in_bulk
from .baseline import Baseline
from .changeset import GIT_INDEX, Change, ChangeSet, essence, maker
from .collect import Collector
from .hosttree import HostTree
from .indexmarks import IndexMarks
from .journal import Journal
from .stacking import Base
from .storage import Storage

_ATTEMPTS = 3
_MOST_CHANGED_FILES = 2_000_000
_MOST_IN_HOLES = 64 << 30


class Recorder(Attachment):
    """Without a `record`, it makes one of its own.

    That record exists from the start, so that even a run that is killed shows as the latest.
    """

    order = STORE

    def __init__(
        self,
        plan: Plan,
        run_task: Callable[..., Any],
        command: Sequence[str],
        record: Record | None,
    ) -> None:
        assert plan.boot.workspace
        self._workspace = plan.boot.workspace
        self._plan = plan
        self._run_task = run_task
        self._command = command
        self._directory = self._workspace.directory
        self._started_in = plan.advice.cwd or self._directory
        self._given_record = record
        self._owns_record = record is None
        self._lock = threading.Lock()
        self._is_final = True
        self._base = base = Base(plan) if plan.base else None
        self._earlier = base.changes if base else {}
        self._put_back = base.put_back if base else {}
        self._secrets = base.secrets if base else ()
        self._undone = base.undone if base else ()

    def start(self, lease: Lease) -> None:
        self._handle, self._beside = lease.handle, lease.bare(is_shared=True)
        if base := self._base:
            try:
                feed = in_bulk(base.stream(), MIB)
                self._run_task(lease, ("restore",), expect_success(""), feed=feed)
            except FileError as error:
                raise base.failure(error) from None
            lease.notices += base.notices
        self._baseline = Baseline(HostTree.open(self._directory, self._workspace.git_directory))
        try:
            self._hidden = list(
                dict.fromkeys(self._protected_paths() + (base.hidden if base else []))
            )
            self._record = self._given_record or self._claim(self._command)
            self._storage = Storage(self._record.path)
            if base:
                self._take_over(base)
        except BaseException:
            self._baseline.close()
            raise
        self._is_final = False
        self._baseline.wait_for_clock()

    def _read_layer(self, consume: Callable[[entries.Reader], None]) -> bool:
        """False if it was too large to be read in full. No cancellation may lose changes."""
        tmp_bytes = self._plan.boot.process.limits.tmp_mib * MIB
        room = tmp_bytes + _MOST_IN_HOLES
        # Only a worker that lies goes over these sizes. Symlinks need the slack.
        caps = Caps(4 * tmp_bytes + 256 * MIB, _MOST_CHANGED_FILES, room)
        try:
            with cancellation.Scope(None):
                self._run_task(self._beside, ("changes", room), consume, caps)
        except TooLargeError:
            return False
        return True

    def _claim(self, command: Sequence[str]) -> Record:
        fields: Fields = {"id": self._handle.id, "kind": "changes", "command": list(command)}
        fields |= {"cow": True, "directory": self._started_in, "project": self._directory}
        fields["base"] = self._plan.base
        record = Registry().claim(fields | {"state": "running", "started_at": time.time()})
        assert record
        return record

    def _take_over(self, base: Base) -> None:
        try:
            base.lend_blobs(self._storage)
            base.lend_review(self._record)
        except BaseException:
            if self._owns_record:
                Registry().delete(self._record, tombstone=False)
                self._record.release()
            raise

    def _protected_paths(self) -> list[str]:
        """Mounts count too: what the host has under one is not what the command saw there."""
        mounts = [bind.destination for bind in self._plan.boot.binds() if bind.origin == USER]
        return [
            os.path.relpath(path, self._directory)
            for path in (*self._plan.untrusted.guarded, *mounts)
            if paths.within(path, self._directory) and path != self._directory
        ]

    def _masks(self) -> dict[str, Mask]:
        """By their names in the set. Some may have come since the boot."""
        masks = self._handle.masks_in_force()
        return {name: mask for mask in masks if (name := self._workspace.name_of(mask.hides))}

    def save(self) -> bool:
        """Store the changes so far, unless the run has ended. A failure keeps the earlier set."""
        with self._lock:
            if self._is_final or not self._handle.is_alive():
                return False
            try:
                self._save()
            except OSError as error:
                raise SandboxError(
                    f"cannot save the changes: {_why(error)}; free some space, or remove large "
                    "files in the sandbox"
                ) from None
        return True

    def close(self, *, failed: bool) -> None:
        """If the job never got its verdict, its changes are kept all the same."""
        try:
            self.finish(Result(**ended_by("error", "the run was interrupted")._asdict()))
        finally:
            if self._base:
                self._base.close()

    def finish(self, result: Result, ending: Ending | None = None) -> Result:
        """Store the final set, and add it to the result."""
        with self._lock:
            if self._is_final:
                return result
            self._is_final = True
            self._baseline.stop()
            self._storage.retained.clear()
            try:
                result = result.replace(changes=self._save())
            except Exception as error:
                result = self._after_failure(result, error)
            finally:
                self._baseline.close()
            self._end_record(result)
        return result

    def _after_failure(self, result: Result, error: Exception) -> Result:
        why = _why(error)
        kept = ChangeSet.empty(self._directory)
        reason = f"nothing was saved: {why}"
        with suppress(Exception):
            if earlier := self._storage.load():
                kept, reason = earlier, f"it is an older snapshot, as the last save failed: {why}"
            elif isinstance(error, OSError) and self._save(skip_what_does_not_fit=True):
                kept, reason = self._storage.load() or kept, f"only a part was saved: {why}"
        message = "; ".join(filter(None, (result.message, f"the changes were not kept: {why}")))
        verdict = ended_by("error", message)._asdict() if result.status == "exited" else {}
        changes = kept.cut_off(reason).summary(self._record.id)
        return result.replace(**{**verdict, "message": message}, changes=changes)

    def _end_record(self, result: Result) -> None:
        record, is_needed = self._record, bool(result.changes)
        try:
            if not is_needed:
                listing = found.encode().decode() if (found := self._storage.load()) else ""
                for directory in {self._directory, self._started_in}:
                    run = unchanged.UnchangedRun(record.created_at, record.id, directory)
                    unchanged.note(run._replace(listing=listing))
        except (OSError, SandboxError):
            is_needed = True
        if self._owns_record:
            try:
                if is_needed:
                    record.end(result)
                else:
                    Registry().delete(record, tombstone=False)
            finally:
                record.release()

    def _save(self, *, skip_what_does_not_fit: bool = False) -> dict[str, Any] | None:
        if not self._handle.is_alive():
            raise SandboxError("the sandbox had to be killed at once")
        try:
            with ExitStack() as stack:
                if skip_what_does_not_fit:
                    stack.enter_context(self._storage.room_for_a_listing())
                tree = stack.enter_context(self._baseline.tree.copy())
                found = self._collect(tree, skip_what_does_not_fit)
            is_empty = not found.left_out and all(
                GIT_INDEX.fullmatch(c.path) for c in found.changes
            )
            if is_empty:  # New times alone are no work to review, but `apply` still sets them.
                found = found._replace(changes=[], put_back=())
            self._storage.commit(None if is_empty and not found.touched else found)
        except BaseException:
            self._storage.sweep(self._storage.load())
            raise
        return None if is_empty else found.summary(self._record.id)

    def _collect(self, tree: HostTree, skip_what_does_not_fit: bool) -> ChangeSet:
        for _ in range(_ATTEMPTS):
            collector = Collector(
                tree,
                self._storage.blobs,
                IndexMarks(self._workspace, self._plan.boot.masks()),
                skip_what_does_not_fit=skip_what_does_not_fit,
            )
            if not self._read_layer(collector.read):
                collector.miss("*", "there were too many bytes or files")
            if not collector.met_changing_files:
                break
        top = self._directory
        git = [os.path.relpath(p, top) for p in guards.git_directories(top) if paths.within(p, top)]
        # Every `.git` is protected by its name, and its originals are no secret.
        hidden = self._hidden + [path for path in git if not guards.guard_of(path, ())]
        masks = self._masks()
        hidden += [path for path in masks if path not in hidden]
        journal = Journal(self._record.path)
        # What has been applied from this very set starts anew, from the host's version.
        applied = {*journal.written, *journal.unfinished}
        earlier = {path: c for path, c in self._earlier.items() if path not in applied}
        before = {path: c for path, c in self._put_back.items() if path not in applied} | earlier
        changes = collector.changes(self._baseline, journal, hidden, earlier)
        changes = [self._signed(change, before.pop(change.path, None)) for change in changes]
        prefix = top[len(self._plan.advice.repository or top) + 1 :]
        found = ChangeSet(
            top, prefix, hidden, changes, collector.left_out, None, self._workspace.git_directory
        )
        found = found._replace(
            secrets=sorted({*self._secrets, *(path for path in masks if masks[path].is_found)}),
            undone=sorted({*self._undone} - {change.path for change in changes}),
            put_back=[c for was in before.values() if (c := self._undoing(was, collector))],
            touched=[change for change in collector.touched if not found.guard_of(change.path)],
        )
        return found.cut_off(collector.incomplete) if collector.incomplete else found

    def _signed(self, change: Change, before: Change | None) -> Change:
        """The change with its makers, of which this run is one unless it left the path alone."""
        makers = before.makers if before else ()
        if before is None or essence(before.new) != essence(change.new):
            makers += (maker(self._record.id, self._record.created_at),)
        return change._replace(makers=makers)

    def _undoing(self, was: Change, collector: Collector) -> Change | None:
        """For a path of the set before, where this one has no change: how it was put back."""
        final = collector.final(was.path)
        if was.path in self._put_back and (not final or essence(final.new) == essence(was.new)):
            return was
        final = final or Change(was.path, None, None)  # It was added, and has been removed.
        if essence(final.new) == essence(was.new):
            return None  # The host has it by now.
        return self._signed(final._replace(old=essence(was.new)), was)


def _why(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error.strerror} in the state directory"
    return describe_failure(error)
