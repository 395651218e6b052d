"""Saving what a command moves out of a project, up into the home or `/tmp`.

No other directory above a project can be written, except in an image. But those must be, so there
`mv data ../data.bak` deletes the host's file and leaves its only copy in scratch.
"""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from .._config.errors import SandboxError, printable
from .._config.limits import Limits
from .._config.result import Result
from .._fs import ecosystems
from .._fs.places import is_reserved
from .._fs.search import Search
from .._image.reader import Root
from .._runsc import cancellation
from .._runsc.lease import COLLECT, Attachment, Ending, Lease
from .._runsc.plan import JobSpec
from .._wire import entries
from .execute import execute
from .io import Captured
from .tasks import listing

# A move keeps a file's size and time.
Mark = tuple[int, int]

_LIMITS = Limits(timeout=1200, total_memory_mib=None)


class Rescue(Attachment):
    """For one tree. A workspace knows which of the host's files jobs have `displaced`.

    For a writable mount, making this notes what is there.
    """

    order = COLLECT

    def __init__(self, top: str, displaced: Callable[[], Iterable[str]] | None = None) -> None:
        self._top = top
        self._displaced = displaced
        self._began = time.time_ns()
        self._marks = {
            path: _mark(path)
            for directory, files, _ in (() if displaced else Search().walk(top))
            for path in (f"{directory}/{name}" for name in files)
        }

    def start(self, lease: Lease) -> None:
        self._lease = lease

    def moved_out(self) -> list[str]:
        holders = self._holders(self._lease.bare(is_shared=True)) if self._displaced else {}
        return [path for held in holders.values() for path in held]

    def finish(self, result: Result, ending: Ending) -> Result:
        saved = []
        with suppress(SandboxError, OSError), cancellation.Scope(None):
            if self._lease.handle.is_alive():
                saved = list(filter(None, map(self._bring_back, self._holders(self._lease.bare()))))
        if not saved:
            return result
        said = printable(
            f"nothing above {self._top} is the host's, so what was moved there "
            f"is back in it, as {', '.join(saved[:5])}{' and more' * (len(saved) > 5)}"
        )
        return result.replace(message="; ".join(filter(None, (result.message, said))))

    def _gone(self) -> dict[str, Mark]:
        if self._displaced:
            return {path: mark for path in self._displaced() if (mark := _mark(path))}
        return {path: mark for path, mark in self._marks.items() if mark and mark != _mark(path)}

    def _holders(self, lease: Lease) -> dict[str, list[str]]:
        """The paths beside the tree that are or hold a file which has gone, with its old paths."""
        by_mark: dict[Mark, list[str]] = {}
        by_name: dict[str, list[str]] = {}
        for path, mark in self._gone().items():
            # busybox's `mv` keeps only whole seconds.
            for each in {mark, (mark[0], mark[1] // 10**9 * 10**9)}:
                by_mark.setdefault(each, []).append(path)
            by_name.setdefault(os.path.basename(path), []).append(path)
        found: dict[str, list[str]] = {}
        for place in self._beside(lease) if by_mark else ():
            is_hidden = os.path.basename(place).startswith(".")
            for entry in listing(lease, place, entries.MAX_DEPTH):
                if entry.kind != entries.UNREAD:
                    continue
                held = by_mark.get((entry.size, entry.time), [])
                # It may have been edited before it was moved.
                if not held and entry.time >= self._began and not is_hidden:
                    held = by_name.get(os.path.basename(os.fsdecode(entry.name) or place), [])
                if held:
                    found.setdefault(place, []).extend(held)
        return found

    def _beside(self, lease: Lease) -> list[str]:
        """What jobs may have put into the directories above, and into those of programs."""
        boot, home = lease.plan.boot, lease.plan.boot.home
        mounts = [f"{path}/" for path in (*boot.view().mounts, home.path)]
        tools = [f"{home.path}/{name}" for name in ecosystems.TOOLS_IN_HOME]
        beside = (
            os.path.join(directory, os.fsdecode(entry.name))
            for directory in (*boot.scratch_above(self._top), *home.programs)
            for entry in listing(lease, directory, 1)[1:]
            if entry.kind != entries.LINK
        )
        found = [
            path
            for path in beside
            if path not in tools and not any(mount.startswith(path + "/") for mount in mounts)
        ]
        if not boot.image:
            return found
        with Root(boot.image.path) as image:
            return [p for p in found if not is_reserved(p) and not image.lookup(p, follow=False)]

    def _bring_back(self, path: str) -> str | None:
        """With the command's own rights, so that it gains nothing by this."""
        lease, name = self._lease.bare(), os.path.basename(path)
        taken = {os.fsdecode(entry.name) for entry in listing(lease, self._top, 1)}
        while name in taken:
            name += ".moved"
        spec = JobSpec(
            ["mv", path, f"{self._top}/{name}"], limits=_LIMITS, user=lease.plan.job.user
        )
        return name if execute(lease, spec, Captured()).ok else None


def _mark(path: str) -> Mark | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size, status.st_mtime_ns
    return None
