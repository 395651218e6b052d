"""Sandboxes that follow each other under one name in a project, as for MCP's connections."""

import itertools
import os
from contextlib import suppress
from typing import NamedTuple

from .._config.config import Config, caller_for
from .._config.errors import SandboxError
from .._config.types import Notifier
from .._cow import standing, stored
from .._daemon import client, holds
from .._daemon.attached import Attached
from .._fs import state
from .._job.sources import prepare
from .._net.secrets import fingerprint
from .._runsc.plan import Plan
from .._store import resumes
from .._store.connection import Connection
from .._store.records import Fields, Record
from .._store.registry import Registry
from .._sys import host
from .._sys.forking import FileLock
from . import resuming
from .changes import Changes
from .resuming import Resumed
from .shell import fixed_options

# A client that connects for each call would otherwise leave a set for each.
_MOST_EARLIER_SETS = 10


class Place(NamedTuple):
    """A caller's place in a sandbox. Only the one who started it has the `lifeline`."""

    record: Record
    hold: FileLock | None
    lifeline: Connection | None
    resumed: Resumed


class Succession:
    def __init__(self, role: str, config: Config, programs: list[str], notify: Notifier) -> None:
        self._role, self._notify = role, notify
        self._from_id = config.from_id
        self._goes_on = config._given().get("continue_", True)
        self._takes_any = config.continue_
        config = config.replace(from_id=None, continue_=False)
        self._plan = prepare(config, programs, is_long_lived=True, is_supervised=True)
        workspace = self._plan.boot.workspace
        self._project = workspace.directory if workspace else ""
        self._options = fixed_options(config, caller_for(config)) | {"is_shared": self._goes_on}
        if values := self._plan.vault.opened().get("values"):
            self._options["tokens"] = fingerprint(values, self._project)

    def enter(self, wanted_id: str | None) -> Place:
        if not self._project:
            return self._start(self._plan, wanted_id, Resumed())
        with FileLock(state.directory("resumes")) as lock:
            lock.acquire()
            running = self._running()
            if running and self._is_alike(running):
                if hold := holds.take(running):
                    return Place(running, hold, None, Resumed(running.id))
                with suppress(SandboxError):  # It is ending, and saving its work.
                    client.wait(running, client.SAVING_PATIENCE)
            base, resumed = self._base(self._running() or self._earlier())
            place = self._start(self._plan.replace(base=base), wanted_id, resumed)
            resumes.note(self._role, self._project, place.record.id)
            self._remove_old_sets(place.record)
        return place

    def _running(self) -> Record | None:
        """The last one, if we are to go on from it and it has not ended."""
        if self._goes_on and (last := resumes.last(self._role, self._project)):
            record = Registry().record(last.id)
            with suppress(SandboxError):
                is_on_our_line = not self._from_id or resuming.is_built_on(record, self._from_id)
                return record if record.is_live() and is_on_our_line else None
        return None

    def _is_alike(self, record: Record) -> bool:
        """Variables are compared here, since their values are not stored."""
        with suppress(SandboxError):
            fields, ours = record.read(), self._plan.job
            if (fields.get("options"), fields["limits"]) != (self._options, ours.limits._asdict()):
                return False
            theirs = Attached(record).plan.job
            return (theirs.env, theirs.workdir, theirs.user) == (ours.env, ours.workdir, ours.user)
        return not record.is_live()

    def _earlier(self) -> Record | None:
        if self._from_id:
            given = Registry().record(self._from_id)
            given.read()
            last = self._goes_on and resumes.last(self._role, self._project)
            later = resuming.latest_built_on(last.id, self._project) if last else None
            return later if later and resuming.is_built_on(later, given.id) else given
        if self._goes_on:
            return resuming.unapplied_work(self._role, self._project, or_latest=self._takes_any)
        return None

    def _base(self, earlier: Record | None) -> tuple[str | None, Resumed]:
        """The latest set of its stack that is whole."""
        passed_over = None
        for record, _ in reversed(stored.stack(earlier)) if earlier else ():
            if not self._is_whole(record):
                passed_over = passed_over or record.id
                self._notify(f"{record.id} is incomplete, so its changes are not in this sandbox")
            elif standing.holds_work(record):
                base, outdated = resuming.go_on_from(record, self._project, self._notify)
                return base, Resumed(record.id, outdated, passed_over)
            else:
                break
        return None, Resumed(passed_over=passed_over)

    def _is_whole(self, record: Record) -> bool:
        try:
            return not Changes(record.id, project=self._project).accept_snapshot().incomplete
        except SandboxError:
            if record.id == self._from_id and not record.read().get("cow"):
                raise
            return False

    def _start(self, plan: Plan, wanted_id: str | None, resumed: Resumed) -> Place:
        new_id = self._free_id(wanted_id) if wanted_id else f"{self._role}-{host.new_id()[:8]}"
        notes: Fields = {"role": self._role, "options": self._options}
        record, lifeline = client.launch(
            plan, [], new_id, tied=True, on_notice=self._notify, notes=notes
        )
        return Place(record, holds.take(record), lifeline, resumed)

    def _free_id(self, wanted: str) -> str:
        """The id itself at first, and after that with a number."""
        registry = Registry()
        first = registry.record(wanted)
        if os.path.lexists(first.path) and first.read().get("role") != self._role:
            raise SandboxError(f"the id {wanted} is in use; choose a different id")
        records = itertools.chain(
            [first], (registry.record(f"{wanted}-{number}") for number in itertools.count(2))
        )
        return next(r.id for r in records if not (os.path.lexists(r.path) or r.has_tombstone()))

    def _remove_old_sets(self, newest: Record) -> None:
        """Only those that the next in the stack took over whole, after they had ended."""
        stack = stored.stack(newest)[:-_MOST_EARLIER_SETS]
        for (record, fields), (_, later) in itertools.pairwise(stack):
            is_ours = fields.get("role") == later.get("role") == self._role
            if is_ours and fields.get("ended_at", float("inf")) <= later["created_at"]:
                with suppress(SandboxError, OSError):
                    Registry().delete(record)
