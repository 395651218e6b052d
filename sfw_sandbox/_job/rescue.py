"""Saving what a command moves out of a writable mount that lies directly in `/tmp`.

Anywhere else the directory above a mount cannot be written. But `/tmp` must be, so there
`mv data ../data.bak` deletes the host's file and leaves its only copy in scratch.
"""

import os
from contextlib import suppress

from .._config.errors import SandboxError, printable
from .._config.limits import Limits
from .._config.result import Result
from .._fs.search import Search
from .._runsc import cancellation
from .._runsc.answers import Caps
from .._runsc.lease import COLLECT, Attachment, Ending, Lease
from .._runsc.plan import JobSpec
from .._wire import entries
from . import tasks
from .execute import execute
from .io import Captured

# A move keeps a file's size and time.
Mark = tuple[int, int]
_DEEPEST = 4
_LIMITS = Limits(timeout=1200, total_memory_mib=None)


class Rescue(Attachment):
    """For one mount. Making it notes what is there."""

    order = COLLECT

    def __init__(self, top: str) -> None:
        self._top = top
        self._marks = {
            path: _mark(path)
            for directory, files, _ in Search().walk(top)
            for path in (f"{directory}/{name}" for name in files)
        }

    def start(self, lease: Lease) -> None:
        self._lease = lease

    def finish(self, result: Result, ending: Ending) -> Result:
        gone = {mark for path, mark in self._marks.items() if mark and mark != _mark(path)}
        saved = []
        with suppress(SandboxError), cancellation.Scope(None):
            if gone and self._lease.handle.is_alive():
                saved = list(filter(None, map(self._bring_back, self._holding(gone))))
        if not saved:
            return result
        said = printable(
            f"{os.path.dirname(self._top)} goes with the sandbox, so what was moved there from "
            f"{self._top} is back in it, as {', '.join(saved[:5])}{' and more' * (len(saved) > 5)}"
        )
        return result.replace(message="; ".join(filter(None, (result.message, said))))

    def _holding(self, gone: set[Mark]) -> list[str]:
        """The paths beside the mount that are, or hold, such a file."""
        scratch = os.path.dirname(self._top)
        mounts = [mount.destination + "/" for mount in self._lease.plan.boot.mounts]
        beside = (f"{scratch}/{os.fsdecode(entry.name)}" for entry in self._list(scratch, 1)[1:])
        return [
            path
            for path in beside
            if not any(mount.startswith(path + "/") for mount in mounts)
            if any(
                entry.kind == entries.UNREAD and (entry.size, entry.time) in gone
                for entry in self._list(path, _DEEPEST)
            )
        ]

    def _list(self, path: str, depth: int) -> list[entries.Entry]:
        task = ("pack", os.fsencode(path), {"depth": depth, "largest": -1, "follow": False}, False)
        return tasks.run_task(self._lease, task, list, Caps(files=1_000_000))

    def _bring_back(self, path: str) -> str | None:
        """With the command's own rights, so that it gains nothing by this."""
        name = os.path.basename(path)
        while os.path.lexists(f"{self._top}/{name}"):
            name += ".moved"
        spec = JobSpec(["mv", path, f"{self._top}/{name}"], limits=_LIMITS)
        return name if execute(self._lease.bare(), spec, Captured()).ok else None


def _mark(path: str) -> Mark | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size, status.st_mtime_ns
    return None
