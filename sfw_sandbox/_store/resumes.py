"""Which sandbox each project's shell, or its MCP server, started last.

Only that one's work is gone on from. If the user has removed it, no earlier one takes its place.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from .._config.checks import is_valid_id
from .._fs import state
from .._sys import files, host

_VERSION = 1


class LastStart(NamedTuple):
    id: str
    project: str
    started_at: float


def _path(role: str, project: str, other_state: str | None = None) -> str:
    notes = f"{other_state}/resumes" if other_state else state.directory("resumes")
    return f"{notes}/{role}-{hashlib.sha256(os.fsencode(project)).hexdigest()}"


def _read(path: str) -> LastStart | None:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        fields = json.loads(state.read_stored(path))
        if is_valid_id(fields["id"]):
            return LastStart(fields["id"], str(fields["project"]), float(fields["started_at"]))
    return None


def last(role: str, project: str, other_state: str | None = None) -> LastStart | None:
    return _read(_path(role, project, other_state))


def note(role: str, project: str, sandbox_id: str) -> None:
    fields = {"version": _VERSION, **LastStart(sandbox_id, project, time.time())._asdict()}
    files.write_atomically(_path(role, project), json.dumps(fields).encode(), durable=True)


def forget_all_but(directories: Iterable[str | None]) -> None:
    kept, notes = set(directories), state.directory("resumes")
    for name in host.list_directory(notes):
        if (start := _read(f"{notes}/{name}")) and start.project not in kept:
            files.remove(f"{notes}/{name}")
