"""Saving what a command moves out of a project, into a directory that goes with the sandbox.

Those are the home and `/tmp` where they lie above the project, and all of an image. There,
`mv data ../data.bak` deletes the host's file and leaves its only copy in scratch.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from .._config.errors import SandboxError, printable
from .._config.result import Result
from .._fs import ecosystems
from .._fs.search import Search
from .._runsc import cancellation
from .._runsc.answers import Caps, expect_success
from .._runsc.lease import COLLECT, Attachment, Ending, Lease
from .._sys import paths
from .._wire import entries
from .tasks import listing, run_task

# A move keeps a file's size and time.
Mark = tuple[int, int]

# In an image, any user may have moved it.
_ROOT = ""
_MOST_FILES = 2_000_000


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
        saved, said = [], [result.message]
        with suppress(SandboxError, OSError), cancellation.Scope(None):
            for path in self._holders(self._lease.bare()) if self._lease.handle.is_alive() else ():
                try:
                    saved.append(self._bring_back(path))
                except SandboxError as error:
                    said.append(f"{printable(path)} was moved out and cannot be put back ({error})")
        said = said[:6]
        if saved:
            names = printable(", ".join(saved[:5])) + " and more" * (len(saved) > 5)
            said.append(
                f"nothing around {printable(self._top)} is the host's, so what was moved there "
                f"is back in it, as {names}"
            )
        return result.replace(message="; ".join(filter(None, said)) or None)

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
        boot = lease.plan.boot
        # Further off in an image, a new file with a known name is more likely an installation's.
        near = {*paths.ancestors(self._top), "/", boot.home.path, *boot.home.programs}
        for place, entry in self._files_outside(lease) if by_mark else ():
            parent, leaf = os.path.split(place)
            held = by_mark.get((entry.size, entry.time), [])
            # It may have been edited before it was moved.
            if not held and entry.time >= self._began and parent in near and leaf[:1] != ".":
                held = by_name.get(os.path.basename(os.fsdecode(entry.name) or place), [])
            if held:
                found.setdefault(place, []).extend(held)
        return found

    def _files_outside(self, lease: Lease) -> Iterator[tuple[str, entries.Entry]]:
        """Those that jobs have put there, each with the outermost new path that holds it."""
        if not lease.plan.boot.image:
            for place in self._beside(lease):
                found = listing(lease, place, entries.MAX_DEPTH)
                yield from ((place, entry) for entry in found if entry.kind == entries.UNREAD)
            return
        place = ""
        for entry in run_task(lease, ("written",), list, Caps(files=_MOST_FILES)):
            if entry.kind == entries.REPLACED:
                place = os.fsdecode(b"/" + entry.name)
            elif entry.kind == entries.UNREAD and place:
                yield place, entry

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
        return [
            path
            for path in beside
            if path not in tools and not any(mount.startswith(path + "/") for mount in mounts)
        ]

    def _bring_back(self, path: str) -> str:
        """With no more rights in the project than a job can have, so that it gains nothing."""
        lease, name = self._lease.bare(), os.path.basename(path)
        taken = {os.fsdecode(entry.name) for entry in listing(lease, self._top, 1, _ROOT)}
        while name in taken:
            name += ".moved"
        task = ("copy", os.fsencode(path), os.fsencode(f"{self._top}/{name}"))
        run_task(lease, task, expect_success(path), user=_ROOT)
        return name


def _mark(path: str) -> Mark | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size, status.st_mtime_ns
    return None
