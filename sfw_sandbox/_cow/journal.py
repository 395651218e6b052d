"""What has been done with a change set: what `diff` showed, and what `apply` wrote.

A full disk stops neither verb, since applying a set is how its room is won back.
"""

import json
from collections.abc import Iterable
from contextlib import suppress

from .._fs import state
from .._sys import files
from .changeset import Change, Node, essence

Contents = dict[str, Node | None]

_APPLIED, _REVIEWED, _ACCEPTED = ("applied.json", 2), ("reviewed.json", 1), ("accepted.json", 1)


def contents_of(changes: Iterable[Change]) -> Contents:
    return {change.path: essence(change.new) for change in changes}


class Journal:
    """`written` is what `apply` left at each path, and `unfinished` what it set out to."""

    def __init__(self, record_directory: str) -> None:
        self._directory = record_directory
        applied = self._read(*_APPLIED)
        self.written = applied.get("written", {})
        self.unfinished = applied.get("unfinished", {})
        self.was_applied = bool(self.written) or "absorbed" in applied

    def begin(self, changes: Iterable[Change]) -> None:
        self.unfinished |= contents_of(changes)
        self._write(*_APPLIED, written=self.written, unfinished=self.unfinished)

    def finish(self, changes: Iterable[Change]) -> None:
        done = contents_of(changes)
        self.written |= done
        self.unfinished = {path: node for path, node in self.unfinished.items() if path not in done}
        self._write(*_APPLIED, written=self.written, unfinished=self.unfinished)

    def absorb(self) -> None:
        """A live sandbox has taken what was written out of its set, and follows the host there."""
        if (shown := self.reviewed()) is not None:
            self.note_review({path: shown[path] for path in shown.keys() - self.written})
        self._write(*_APPLIED, written={}, unfinished=self.unfinished, absorbed={})

    def accept_snapshot(self) -> None:
        self._write(*_ACCEPTED, snapshot={})

    def is_snapshot_accepted(self) -> bool:
        return "snapshot" in self._read(*_ACCEPTED)

    def has_written(self, change: Change) -> bool:
        return change.path in self.written and self.written[change.path] == essence(change.new)

    def reviewed(self) -> Contents | None:
        return self._read(*_REVIEWED).get("shown")

    def note_review(self, shown: Contents) -> None:
        self._write(*_REVIEWED, shown=shown)

    def _read(self, name: str, version: int) -> dict[str, Contents]:
        return read_notes(f"{self._directory}/{name}", version)

    def _write(self, name: str, version: int, **parts: Contents) -> None:
        write_notes(f"{self._directory}/{name}", version, **parts)


def read_notes(path: str, version: int) -> dict[str, Contents]:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        parts = json.loads(state.read_stored(path))
        # Version 1 of applied.json served only the live supervisor that went with it.
        if parts.pop("version") == version:
            return {
                part: {name: node and Node(*node) for name, node in contents.items()}
                for part, contents in parts.items()
            }
    return {}


def write_notes(path: str, version: int, **parts: Contents) -> None:
    with suppress(OSError):
        files.write_atomically(path, json.dumps({"version": version, **parts}).encode())
