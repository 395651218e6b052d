"""What `apply` has written of each run's work, through whichever set of a stack it came.

A later set repeats the changes of those before it. These notes outlive the records, so that such
a change is known as applied even when the set that brought it has been removed.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress

from .._config.errors import SandboxError
from .._fs import state
from .._store.registry import Registry
from .._sys import host
from .._sys.files import remove
from .._sys.forking import FileLock
from .changeset import Change, essence, maker
from .journal import Contents, Journal, read_notes, write_notes

_VERSION = 1
_NAME = re.compile(r"([0-9a-f]{32})-.+@.+\.json")


def _hashed(directory: str) -> str:
    return hashlib.sha256(os.fsencode(directory)).hexdigest()[:32]


class Ledger:
    """For each maker, the paths `written` as it left them, and those that were `superseded`."""

    def __init__(self, directory: str) -> None:
        self._prefix = f"{state.directory()}/applied/{_hashed(directory)}-"
        self._notes: dict[str, dict[str, Contents]] = {}

    def _of(self, run: str) -> dict[str, Contents]:
        if run not in self._notes:
            notes = read_notes(f"{self._prefix}{run}.json", _VERSION)
            self._notes[run] = {
                "written": _journalled(run) | notes.get("written", {}),
                "superseded": notes.get("superseded", {}),
            }
        return self._notes[run]

    def written(self, changes: Iterable[Change]) -> Contents:
        """For each path, the latest version leading up to its change that has been applied."""
        return {
            change.path: self._of(run)["written"][change.path]
            for change in changes
            for run in change.makers
            if change.path in self._of(run)["written"]
        }

    def is_superseded(self, change: Change) -> bool:
        return any(change.path in self._of(run)["superseded"] for run in change.makers[-1:])

    def note(self, applied: list[Change]) -> None:
        if not applied:
            return
        with suppress(OSError, SandboxError), FileLock(state.directory("applied")) as lock:
            lock.acquire()
            self._notes.clear()
            for change in applied:
                *earlier, last = change.makers
                self._of(last)["written"][change.path] = essence(change.new)
                for run in earlier:
                    self._of(run)["superseded"][change.path] = None
            for run, notes in self._notes.items():
                write_notes(f"{self._prefix}{run}.json", _VERSION, **notes)


def _journalled(run: str) -> Contents:
    """Earlier releases noted what they wrote only in the set's own record."""
    with suppress(SandboxError):
        record = Registry().record(run.rpartition("@")[0])
        if maker(record.id, record.read()["created_at"]) == run:
            return Journal(record.path).written
    return {}


def forget_all_but(directories: Iterable[str | None]) -> None:
    kept, notes = set(map(_hashed, filter(None, directories))), state.directory("applied")
    for name in host.list_directory(notes):
        if (found := _NAME.fullmatch(name)) and found[1] not in kept:
            remove(f"{notes}/{name}")
