"""The attachment of a workspace: it saves what jobs write, and brings in the host's edits."""

import errno
import select
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from .._config.errors import SandboxError, describe_failure
from .._config.result import Result, ended_by
from .._runsc.lease import STORE, Attachment, Ending, Lease
from .._runsc.plan import Plan
from .._store import unchanged
from .._store.connection import Connection
from .._store.records import Fields, Record
from .._store.registry import Registry
from .._store.server import Server
from .._sys import system
from .baseline import Baseline
from .changeset import GIT_INDEX, ChangeSet
from .follower import Follower
from .hosttree import HostTree
from .link import BrokenLinkError, Link
from .lookout import RELISTED
from .saver import Saver
from .stacking import Base

# A run that is over sooner needs no watches, and no save but its last.
_FIRST_PAUSE = 0.1
# An editor's save is several steps, and a build's files are best taken many at a time.
_SETTLING = 0.02
_BETWEEN_SAVES, _BETWEEN_TRIES = 0.5, 0.25
_MOST_TRIES = 5


class Recorder(Attachment):
    """Without a `record`, it makes one of its own.

    That record exists from the start, so that even a run that is killed shows as the latest.
    """

    order = STORE

    def __init__(self, plan: Plan, command: Sequence[str], record: Record | None) -> None:
        assert plan.boot.workspace
        self._workspace = plan.boot.workspace
        self._plan = plan
        self._command = command
        self._started_in = plan.advice.cwd or self._workspace.directory
        self._given_record = record
        self._turn = threading.Lock()
        self._stopping, self._wake = system.Flag(), system.Flag()
        self._exits = ExitStack()
        self._is_open = False
        self._trouble: str | None = None
        self._base = self._exits.enter_context(closing(Base(plan))) if plan.base else None

    def start(self, lease: Lease) -> None:
        self._lease, workspace = lease, self._workspace
        self._link = self._exits.enter_context(closing(Link(lease.handle)))
        tree = HostTree.open(workspace.directory, workspace.git_directory)
        began = self._base.began if self._base else time.time_ns()
        self._baseline = self._exits.enter_context(closing(Baseline(tree, began)))
        self._record = self._given_record or self._claim()
        try:
            self._saver = Saver(lease.handle, self._plan, self._record, self._link, self._baseline)
            self._exits.callback(self._saver.close)
            if self._base:
                self._saver.go_on_from(self._base)
                lease.notices += self._base.notices
            self._follower = Follower(
                lease.handle, self._link, self._baseline, self._saver.work, self._saver.blobs
            )
        except BaseException:
            if not self._given_record:
                Registry().delete(self._record, tombstone=False)
                self._record.release()
            raise
        self._exits.callback(self._follower.close)
        if lease.handle.standby:  # It may have listed the project long ago.
            self._follower.lookout.add("", RELISTED)
        self._is_open = True
        self._task = system.Task(self._keep_up)
        if not self._given_record:
            self._server.start()
        self._baseline.wait_for_clock()

    def _claim(self) -> Record:
        fields: Fields = {"id": self._lease.handle.id, "kind": "changes", "cow": True}
        fields |= {"command": list(self._command), "base": self._plan.base, "state": "running"}
        fields |= {"directory": self._started_in, "project": self._workspace.directory}
        self._server = self._exits.enter_context(closing(Server(self._answer)))
        record = Registry().claim(fields | {"started_at": time.time()}, self._server.listen)
        assert record
        return record

    def _answer(self, request: Sequence[object], connection: Connection, build: int) -> None:
        """For `diff` and `apply`, in place of a supervisor."""
        if request[0] == "moved-out":
            connection.reply({"moved_out": self._lease.moved_out()})
        else:
            connection.reply({"too_late": request[0] == "save" and not self.save()})

    def _keep_up(self) -> None:
        lookout, warmer = self._follower.lookout, self._follower.warmer
        next_save = next_try = 0.0
        system.readable(self._stopping.fd, _FIRST_PAUSE)
        while not self._stopping.is_set and not self._link.is_broken:
            began = time.monotonic()
            with self._turn, suppress(SandboxError, OSError):  # The next job or save tells of it.
                if began >= next_save and (self._trouble or system.readable(self._link.bell)):
                    try:
                        self._save()
                    finally:
                        next_save = time.monotonic() + max(_BETWEEN_SAVES, time.monotonic() - began)
                if began >= next_try and (self._follower.busy or self._follower.failed):
                    next_try = began + _BETWEEN_TRIES
                    self._follower.try_again()
                    self._save()
                self._follower.look(is_urgent=False)
                if lookout.pending:
                    self._follower.step()
                elif warmer.is_due:
                    warmer.step()
            waited, wait = [self._stopping.fd, self._wake.fd, lookout.watches.fd], None
            if time.monotonic() >= next_save:
                waited.append(self._link.bell)
            is_unsettled = self._trouble or self._follower.busy or self._follower.failed
            if is_unsettled or lookout.watches.is_partial or self._link.bell not in waited:
                wait = _BETWEEN_TRIES
            if not (lookout.pending or self._saver.work.released or warmer.is_due):
                system.poll(dict.fromkeys(waited, select.POLLIN), wait)
                self._wake.clear()
                system.readable(self._stopping.fd, _SETTLING)
            time.sleep(0.001)  # So that a job which waits for its turn gets it.

    def before_job(self) -> list[str]:
        """Raises unless jobs see all that the host had done when this was called."""
        follower = self._follower
        with self._turn:
            if not self._is_open or self._stopping.is_set:
                return []
            if isinstance(error := self._task.error, Exception):
                raise SandboxError(f"the sandbox has stopped following the host ({_why(error)})")
            with suppress(OSError):  # With a full disk, a job may be what makes room.
                self._saver.absorb(follower)
            follower.try_again()
            follower.look(is_urgent=True)
            for _ in range(_MOST_TRIES):
                while follower.lookout.pending:
                    follower.step()
                refusal = follower.refusal
                if not (follower.busy or follower.failed or self._saver.work.released):
                    break
                with suppress(OSError):
                    self._save()
                follower.try_again()
                follower.look(is_urgent=False)
            follower.warmer.pin_some()
            self._wake.set()
        if refusal:
            raise SandboxError(refusal)
        return []

    def _save(self, *, is_final: bool = False) -> ChangeSet | None:
        try:
            found = self._saver.save(self._follower, is_final=is_final)
        except (OSError, SandboxError) as error:
            self._trouble = _why(error)
            raise
        self._trouble = None
        return found

    def save(self) -> bool:
        """Store the changes so far, unless the run has ended. A failure keeps the earlier set."""
        with self._turn:
            if not self._is_open or not self._lease.handle.is_alive():
                return False
            try:
                self._save()
            except OSError as error:
                raise SandboxError(
                    f"cannot save the changes: {_why(error)}; free some space, or remove large "
                    "files in the sandbox"
                ) from None
            finally:
                self._wake.set()
        return True

    def waiting(self) -> dict[str, Any] | None:
        with self._turn:
            return self._saver.waiting()

    def displaced(self) -> dict[str, bool]:
        """The host's files that jobs have changed, but for git's index. True if deleted."""
        with self._turn:
            if self._is_open:
                self._saver.take(self._follower, is_final=True)
            changes = self._saver.work.changes.values()
            files = {c.path: not c.new for c in changes if c.old and c.old.type == "file"}
        path_of = self._workspace.path_of
        return {path_of(path): files[path] for path in files if not GIT_INDEX.fullmatch(path)}

    def status(self, since: float) -> dict[str, Any]:
        return {"message": f"its changes are not saved: {self._trouble}"} if self._trouble else {}

    def finish(self, result: Result, ending: Ending | None = None) -> Result:
        """Store the final set, and add it to the result."""
        if not self._is_open:
            return result
        self._follower.lookout.is_stopping = True
        self._stopping.set()
        self._baseline.stop()
        self._task.join()
        while not (outcome := self._finished(result)):
            time.sleep(_BETWEEN_SAVES)
        return outcome

    def _finished(self, result: Result) -> Result | None:
        """None while a supervisor's sandbox is to stay, because its work is not safe yet."""
        with self._turn:
            try:
                found = self._save(is_final=True)
                result = result.replace(changes=found and found.summary(self._record.id))
            except Exception as error:
                if isinstance(error, OSError) and self._lease.waits_for_room:
                    return None
                result = self._after_failure(result, error)
            self._is_open = False
            self._end_record(result)
        return result

    def _after_failure(self, result: Result, error: Exception) -> Result:
        """Every save before was whole, so a killed sandbox has lost only its last moment."""
        why, kept = _why(error), self._saver.salvage()
        if isinstance(error, BrokenLinkError) and not self._lease.handle.is_alive():
            said = "the sandbox had to be killed at once, so its last few writes may be missing"
            is_whole = not self._saver.is_behind
        else:
            said, is_whole = f"the changes were not kept: {why}", False
        if not is_whole:
            kept = (kept or ChangeSet.empty(self._workspace.directory)).cut_off(
                f"only a part was saved: {why}" if kept else f"nothing was saved: {why}"
            )
        message = "; ".join(filter(None, (result.message, said)))
        verdict = ended_by("error", message)._asdict() if result.status == "exited" else {}
        changes = kept and (kept.changes or kept.incomplete) and kept.summary(self._record.id)
        return result.replace(**{**verdict, "message": message}, changes=changes or None)

    def _end_record(self, result: Result) -> None:
        record, is_needed = self._record, bool(result.changes)
        try:
            if not is_needed:
                listing = found.encode().decode() if (found := self._saver.stored()) else ""
                for directory in {self._workspace.directory, self._started_in}:
                    run = unchanged.UnchangedRun(record.created_at, record.id, directory)
                    unchanged.note(run._replace(listing=listing))
        except (OSError, SandboxError):
            is_needed = True
        if not self._given_record:
            try:
                if is_needed:
                    record.end(result)
                else:
                    Registry().delete(record, tombstone=False)
            finally:
                record.release()

    def close(self, *, failed: bool) -> None:
        """If the job never got its verdict, its changes are kept all the same."""
        with self._exits:
            self.finish(Result(**ended_by("error", "the run was interrupted")._asdict()))


def _why(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error.strerror} in the state directory"
    return describe_failure(error)
