"""Each directory's last `--cow` run that changed nothing.

Such a run leaves no record, yet it must keep `apply` from taking an older set for the latest. So
must a run whose record was pruned while an older one was kept.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import NamedTuple

from .._config.checks import is_valid_id
from .._fs import state
from .._sys import files, host
from .._sys.files import remove

_VERSION = 1


class UnchangedRun(NamedTuple):
    created_at: float
    id: str
    directory: str
    pruned: bool = False
    # A change set with the times that it gave to files, if it gave any.
    listing: str = ""


def _path(directory: str) -> str:
    return f"{state.directory('unchanged')}/{hashlib.sha256(os.fsencode(directory)).hexdigest()}"


def _read(path: str) -> UnchangedRun | None:
    try:
        fields = json.loads(state.read_stored(path))
        run = UnchangedRun(float(fields["created_at"]), fields["id"], str(fields["directory"]))
        run = run._replace(
            pruned=bool(fields.get("pruned")), listing=str(fields.get("listing") or "")
        )
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return run if is_valid_id(run.id) else None


def latest(directory: str) -> UnchangedRun | None:
    return _read(_path(directory))


def note(run: UnchangedRun) -> None:
    known = latest(run.directory)
    if known is None or known[:2] <= run[:2]:
        data = json.dumps({"version": _VERSION, **run._asdict()}).encode()
        files.write_atomically(_path(run.directory), data)


def forget_all_but(directories: Iterable[str | None]) -> None:
    kept, notes = set(directories), state.directory("unchanged")
    for name in host.list_directory(notes):
        run = _read(f"{notes}/{name}")
        if run and run.directory not in kept:
            remove(f"{notes}/{name}")
