"""Guarding the databases and locked files in writable mounts, for as long as a job runs."""

import errno
import marshal
import os
import select
import threading
import time
from contextlib import suppress

from .._config.errors import printable
from .._config.result import Result
from .._fs import search
from .._fs.search import QuickSearch
from .._runsc.gofer import OpenFiles
from .._runsc.handle import Handle
from .._runsc.lease import EXPLAIN, Attachment, Ending, Lease
from .._runsc.plan import Plan
from .._sys import inotify, locks, system
from .._sys.locks import Lock
from .._wire import messages
from . import databases
from .databases import Database

# Each takes a descriptor on both sides.
_MOST_FILES = 200
_MOST_LOCKS_ON_A_FILE = 500
_RETRY_SECONDS = 0.2
_OPENING_SECONDS = 0.02


class LockGuard(Attachment):
    order = EXPLAIN

    def __init__(self, plan: Plan) -> None:
        self._view = plan.boot.view()
        self._cwd = plan.advice.cwd or "/"
        self._tops = [bind.source for bind in self._view.writable_mounts()]
        self._databases: dict[str, Database] = {}
        # Those that came during a job, until it is known who made them; and the host's, which stay
        # free for it until the next job.
        self._newcomers: set[str] = set()
        self._hosts: set[str] = set()
        self._locked: dict[str, locks.Identity] = {}
        self._held_inside: dict[str, list[Lock]] = {}
        self._handle: Handle | None = None
        self._turn = threading.Lock()
        self._closing, self._wake = system.Flag(), system.Flag()
        self._stopped_at: str | None = None
        self._watches = inotify.Watches()
        self._task = system.Task(self._prepare)

    def _prepare(self) -> None:
        self._survey()
        self._find_locked_files()

    def _survey(self) -> None:
        self._watches.begin_survey()
        self._note(self._tops, walk := QuickSearch(self._tops, databases.possible_databases))
        walk.keep()
        self._stopped_at = self._stopped_at or walk.stopped_at

    def _find_locked_files(self) -> None:
        self._table = locks.table()
        found = locks.locked_files(self._table, self._tops)
        shown = [path for path in found if self._view.writable_places(path)]
        self._locked = {path: found[path] for path in shown[:_MOST_FILES]}

    def _note(self, changed: list[str], walk: search.Search) -> None:
        for path in changed:
            directory, name = os.path.split(path)
            found = databases.among(directory, [name])
            is_skipped = path not in self._tops and search.is_skipped(directory, name)
            if os.path.isdir(path) and not os.path.islink(path) and not is_skipped:
                for directory, files, _ in walk.walk(path, self._watch):
                    found += databases.among(directory, files)
            for database in filter(self._view.writable_places, found):
                self._add(database)

    def _watch(self, directory: str) -> None:
        self._watches.offer(directory, inotify.ARRIVAL)

    def _add(self, path: str) -> None:
        if path in self._databases and self._databases[path].file.is_at(path):
            return
        for gone in [name for name, known in self._databases.items() if not known.file.is_at(name)]:
            self._databases.pop(gone).close()
            self._hosts.discard(gone)
        if len(self._databases) >= _MOST_FILES:
            self._stopped_at = self._stopped_at or path
            return
        try:
            database = Database(path)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._stopped_at = self._stopped_at or path
            return
        twins = (known.file.status for known in self._databases.values())
        if any(os.path.samestat(twin, database.file.status) for twin in twins):
            database.close()  # A hard link, whose lock would shut ourselves out.
        else:
            self._databases[path] = database
            self._newcomers.add(path)

    def start(self, lease: Lease) -> None:
        self._task.join()
        if self._task.error:
            raise self._task.error
        self._handle = lease.handle
        self._newcomers.clear()
        self._settle()
        lease.notices += self._notices()
        self._task = system.Task(self._follow)

    def before_job(self) -> list[str]:
        with self._turn:
            if self._closing.is_set or not (self._handle and self._handle.is_alive()):
                return []
            self._catch_up(is_urgent=True)
            self._find_locked_files()
            self._newcomers.clear()
            self._hosts.clear()
            self._settle()
            self._wake.set()
            return self._notices()

    def _follow(self) -> None:
        waited = dict.fromkeys((self._closing.fd, self._wake.fd, self._watches.fd), select.POLLIN)
        settled_at = time.monotonic()
        while True:
            has_to_poll = self._held_inside or self._watches.is_partial
            system.poll(waited, _RETRY_SECONDS if has_to_poll else None)
            if self._closing.is_set:
                return
            self._wake.clear()
            with self._turn, suppress(OSError):
                self._catch_up(is_urgent=False)
                is_due = self._held_inside and time.monotonic() - settled_at >= _RETRY_SECONDS
                if is_due or self._newcomers:
                    if self._locked:
                        self._table = locks.table()
                    self._sort_newcomers()
                    self._settle()
                    settled_at = time.monotonic()
            # A build's new files are then taken many at a time.
            system.readable(self._closing.fd, 0.002)

    def _catch_up(self, *, is_urgent: bool) -> None:
        changed = list(dict.fromkeys(path for path, _, _ in self._watches.events()))
        if self._watches.needs_survey(is_urgent=is_urgent):
            self._survey()
        else:
            self._note(changed, search.Search())

    def _sort_newcomers(self) -> None:
        """This is decided once, since the worker too opens a database, to hold locks on it."""
        assert self._handle
        unseen, self._newcomers = self._newcomers & self._databases.keys(), set()
        # The kernel tells of a new file before its maker has the descriptor.
        for pause in (0, _OPENING_SECONDS):
            if unseen:
                time.sleep(pause)
                opened = OpenFiles(system.pid_of(self._handle.sentry))
                unseen = {p for p in unseen if not opened.has_seen(self._databases[p].file.status)}
        self._hosts |= unseen

    def _settle(self) -> None:
        """Take the databases that are free, and have the worker hold all else as the host does."""
        wanted = {
            path: [held.lock for held in self._table if held.identity == identity]
            for path, identity in self._locked.items()
        }
        for path, database in self._databases.items():
            if path not in self._hosts:
                database.claim()
            for name in (path, database.log_index):
                wanted.pop(name, None)
            wanted |= database.locks_for_worker()
        self._locked = {path: self._locked[path] for path in self._locked if wanted.get(path)}
        self._hold_inside({path: held for path, held in wanted.items() if held})

    def _hold_inside(self, wanted: dict[str, list[Lock]]) -> None:
        """All is asked for again, since a job may have been in the worker's way."""
        assert self._handle
        for path in [*wanted, *self._held_inside.keys() - wanted.keys()]:
            held = list(map(tuple, wanted.get(path, ())))[:_MOST_LOCKS_ON_A_FILE]
            for place in self._view.writable_places(path):
                order = marshal.dumps((os.fsencode(place), held))
                self._handle.request(messages.LOCK + b" " + order, [])
        self._held_inside = wanted

    def _notices(self) -> list[str]:
        notices = []
        if busy := [path for path, database in self._databases.items() if not database.is_ours]:
            notices.append(
                f"the database {self._listed(busy)} is in use outside this sandbox, so the command "
                "cannot write it until that ends; use --cow for a copy of its own"
            )
        if locked := [path for path in self._locked if path not in self._databases]:
            notices.append(
                f"{self._listed(locked)} is locked on the host, so the command cannot take that "
                "lock until it is free; add --ignore-locks if that is safe"
            )
        if self._stopped_at:
            notices.append(
                f"warning: there are too many files, so the search for databases stopped at "
                f"{printable(self._stopped_at)}; mount less with --rw"
            )
        return notices

    def finish(self, result: Result, ending: Ending) -> Result:
        """A failure may be due to a database that the host has made since the job began."""
        with self._turn:
            late = self._notices() if self._hosts and not result.ok else []
        return result.replace(hints=list(dict.fromkeys([*result.hints, *late])))

    def asides(self) -> list[str]:
        """A person may wonder why a program on the host waits."""
        ours = [path for path, database in list(self._databases.items()) if database.is_ours]
        if not ours:
            return []
        return [
            f"the database {self._listed(ours)} is locked for all others while this runs, so that "
            "none can corrupt it; use --cow to leave it free"
        ]

    def _listed(self, found: list[str]) -> str:
        more = f" (and {len(found) - 1} more)" if found[1:] else ""
        return printable(os.path.relpath(found[0], self._cwd)) + more

    def close(self, *, failed: bool) -> None:
        if failed and self._handle and self._handle.is_alive():
            self._handle.kill()  # Or it could go on writing once the locks are gone.
        was_closing = self._closing.is_set
        self._closing.set()
        self._task.join()
        with self._turn:
            if self._handle and self._handle.is_alive():
                with suppress(OSError):
                    self._hold_inside({})
            while self._databases:
                self._databases.popitem()[1].close()
            if not was_closing:
                system.Task(self._watches.close)  # That takes the kernel a while.
