"""Saving what a command moves out of a project, into a directory that goes with the sandbox.

Those are the home and `/tmp` where they lie above the project, and all of an image. There,
`mv data ../data.bak` deletes the host's file and leaves its only copy in scratch.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from .._config.errors import SandboxError, printable
from .._config.result import Result
from .._fs import ecosystems
from .._fs.search import Search
from .._runsc import cancellation
from .._runsc.answers import Caps, expect_success, file_error
from .._runsc.lease import COLLECT, Attachment, Ending, Lease
from .._sys import paths
from .._wire import entries, layout
from .movedfiles import Find, Gone, Mark, Matcher
from .tasks import listing, run_task

# In an image, any user may have moved it.
_ROOT = ""
_MOST_FILES = 2_000_000
_MOST_SAID = 5

# Each place outside, with the paths and marks of its files.
Places = dict[str, list[tuple[str, Mark]]]


class Rescue(Attachment):
    """For one tree of the host's, its `source`, which is mounted at `top`.

    A workspace knows which of the host's files jobs have `displaced`, and whether they deleted
    them. For a writable mount, making this notes what is there.
    """

    order = COLLECT

    def __init__(
        self, top: str, source: str, displaced: Callable[[], dict[str, bool]] | None = None
    ) -> None:
        self._top = top
        self._displaced = displaced
        self._began = time.time_ns()
        self._marks = {
            path: _mark(path)
            for directory, files, _ in (() if displaced else Search().walk(source))
            for path in (f"{directory}/{name}" for name in files)
        }

    def start(self, lease: Lease) -> None:
        self._lease = lease

    def moved_out(self) -> list[str]:
        finds = self._finds(self._lease.bare(is_shared=True)) if self._displaced else {}
        return [path for find in finds.values() for path in find.old_paths]

    def finish(self, result: Result, ending: Ending) -> Result:
        saved, failures = [], []
        with cancellation.Scope(None):
            try:
                finds = self._finds(self._lease.bare()) if self._lease.handle.is_alive() else {}
            except (SandboxError, OSError) as error:
                finds = {}
                if self._lease.handle.is_alive():
                    failures.append(f"cannot look for files that were moved out ({error})")
            for place, find in finds.items():
                try:
                    saved.append(self._bring_back(place, find.sources))
                except SandboxError as error:
                    failures.append(f"{place} was moved out, and cannot be put back ({error})")
        said = failures[:_MOST_SAID]
        if saved:
            names = ", ".join(saved[:_MOST_SAID]) + " and more" * (len(saved) > _MOST_SAID)
            said.append(
                f"what was moved out of {self._top} would have gone with the sandbox, so it is "
                f"back in it, as {names}"
            )
        lines = filter(None, (result.message, *map(printable, said)))
        return result.replace(message="; ".join(lines) or None)

    def _gone(self) -> dict[str, Gone]:
        if self._displaced:
            displaced = self._displaced().items()
            return {p: Gone(mark, is_deleted) for p, is_deleted in displaced if (mark := _mark(p))}
        return {
            path: Gone(mark, now is None)
            for path, mark in self._marks.items()
            if mark and mark != (now := _mark(path))
        }

    def _finds(self, lease: Lease) -> dict[str, Find]:
        if not (gone := self._gone()):
            return {}
        boot = lease.plan.boot
        near = {*paths.ancestors(self._top), "/", *layout.SHARED_SCRATCH}
        near |= {boot.home.path, *boot.home.programs}
        matcher = Matcher(gone, self._began, near, strict=bool(boot.image))
        places = _written_in_image(lease) if boot.image else self._listed(lease)
        return {at: find for at, files in places.items() if (find := matcher.find(at, files))}

    def _listed(self, lease: Lease) -> Places:
        return {
            place: [
                (os.path.join(place, os.fsdecode(entry.name)).rstrip("/"), (entry.size, entry.time))
                for entry in listing(lease, place, entries.MAX_DEPTH)
                if entry.kind == entries.UNREAD
            ]
            for place in self._beside(lease)
        }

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

    def _bring_back(self, place: str, sources: list[str]) -> str:
        """With no more rights in the project than a job can have, so that it gains nothing."""
        lease, name = self._lease.bare(), os.path.basename(place)
        taken = {os.fsdecode(entry.name) for entry in listing(lease, self._top, 1, _ROOT)}
        while name in taken:
            name += ".moved"
        copies = {
            os.fsencode(source): os.fsencode(paths.rebase(source, place, f"{self._top}/{name}"))
            for source in sources
        }
        run_task(lease, ("copy", copies), expect_success(place), user=_ROOT)
        return name


def _written_in_image(lease: Lease) -> Places:
    places: Places = {}
    files: list[tuple[str, Mark]] = []
    for entry in run_task(lease, ("written",), list, Caps(files=_MOST_FILES)):
        path = os.fsdecode(b"/" + entry.name)
        if entry.kind == entries.FAILURE:
            raise file_error(entry.mode, path)
        if entry.kind == entries.REPLACED:
            files = places.setdefault(path, [])
        else:
            files.append((path, (entry.size, entry.time)))
    return places


def _mark(path: str) -> Mark | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size, status.st_mtime_ns
    return None
