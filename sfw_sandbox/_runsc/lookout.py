"""Finding the secrets that come to the host's files while a sandbox runs."""

from __future__ import annotations

import os
import time

from .._fs import search, secretnames
from .._fs.hiding import Judge
from .._fs.search import QuickSearch
from .._sys import host, inotify, paths
from .._sys.inotify import CLOSE_NOWRITE, CLOSE_WRITE, MODIFY, MOVED_FROM, MOVED_TO, OPEN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from .._fs.hiding import Hiding
    from .._fs.view import View
    from .gofer import OpenFiles

_LOOKS = OPEN | CLOSE_NOWRITE


class Lookout:
    """An event on the `tripwire` holds the sandbox up until it has been looked into.

    So that is only for the hidden files, their directories, and the top of a read-only project.
    All else is watched by the `bell`. `view` has no masks.
    """

    def __init__(self, rules: Hiding, view: View) -> None:
        self._rules = rules
        self._view = view
        self._has_writable = any(bind.writable for bind in view.binds())
        self._named = [p for p in (*rules.stores, *rules.hidden.paths) if view.places_of(p)]
        self._above_named = {above for path in self._named for above in paths.ancestors(path)}
        bases = [base for base, _, _ in rules.hidden.patterns if view.places_of(base)]
        self._tops = list(dict.fromkeys([*rules.trees, *bases]))
        self.tripwire, self.bell = inotify.Watches(), inotify.Watches()
        # For each file that was written: how many have opened it since, and not left as readers.
        self._open_since_write: dict[str, int] = {}
        self._closed: set[str] = set()
        # The halves of renames, by their numbers.
        self._departures: dict[int, str] = {}
        self._arrivals: dict[str, int] = {}

    def is_writable(self, path: str) -> bool:
        return self._has_writable and bool(self._view.writable_places(path))

    def tripped(self) -> list[str]:
        return self._changed(self.tripwire.events())

    def rung(self) -> list[str]:
        events = self.bell.events()
        for path, kinds, _ in events:
            if kinds & MODIFY:
                self._closed.discard(path)
                self._open_since_write[path] = 0
            elif path not in self._open_since_write:
                continue
            elif kinds & CLOSE_WRITE:
                self._closed.add(path)
            elif kinds & _LOOKS:
                # A reader that had opened it before the write, as we may have, was never counted.
                change = 1 if kinds & OPEN else -1
                self._open_since_write[path] = max(0, self._open_since_write[path] + change)
            else:
                self._closed.discard(path)
                del self._open_since_write[path]
        return self._changed(events)

    def _changed(self, events: list[inotify.Event]) -> list[str]:
        self._departures.update((n, path) for path, kinds, n in events if kinds & MOVED_FROM)
        self._arrivals.update((path, number) for path, kinds, number in events if kinds & MOVED_TO)
        return list(dict.fromkeys(path for path, kinds, _ in events if not kinds & _LOOKS))

    def was_saved(self, path: str) -> bool:
        """Whether it has just been written and then closed.

        Freeze the sandbox and hear the bell first: a write shows in the size before its event.
        """
        # gVisor too closes a file when it opens it anew, but a mere reader has left by now.
        if path not in self._closed or self._open_since_write[path]:
            return False
        # It also closes one that it has just emptied, and then it goes on writing.
        return bool((now := host.status(path)) and now.st_size)

    def was_renamed(self, path: str) -> bool:
        """Whether it has just come from another name that the sandbox could see."""
        return self._arrivals.get(path) in self._departures

    def was_shown(self, path: str) -> bool:
        """Whether it has just come from a name that `--show` lets in, as an editor's backup has."""
        old_name = self._departures.get(self._arrivals.get(path, 0))
        return old_name is not None and self._rules.shown.selects(old_name)

    def forget_events(self) -> None:
        for path in [*filter(self.was_saved, self._closed)]:
            del self._open_since_write[path]
        self._closed.clear()
        self._departures.clear()
        self._arrivals.clear()

    def survey(self, judge: Judge) -> list[str]:
        """Watch all that there is, and return the paths that may be secrets."""
        self.tripwire.begin_survey()
        self.bell.begin_survey()
        for directory in filter(self._view.places_of, self._above_named):
            self._watch_directory(directory)
        walk = (
            search.Search()
            if self._rules.hidden.patterns
            else QuickSearch(self._tops, secretnames.possible_secrets)
        )
        found = [path for top in self._tops for path in self._explore(walk, top, judge)]
        return [*filter(os.path.lexists, self._named), *found]

    def suspects_among(self, changed: list[str], judge: Judge, *, is_urgent: bool) -> list[str]:
        if not self._above_named.isdisjoint(changed) or any(
            watches.needs_survey(is_urgent=is_urgent) for watches in (self.tripwire, self.bell)
        ):
            return self.survey(judge)
        found, walk = [path for path in changed if path in self._named], search.Search()
        for path in changed:
            parent, name = os.path.split(path)
            if not paths.within_any(path, self._tops):
                continue
            if os.path.islink(path) or not os.path.isdir(path):
                found += judge.suspects(parent, [name], [])
                continue
            found += judge.suspects(parent, [], [name])
            if not search.is_skipped(parent, name):
                found += self._explore(walk, path, judge)
        return found

    def _explore(self, walk: search.Search, top: str, judge: Judge) -> Iterator[str]:
        for listing in walk.walk(top, self._watch_directory):
            yield from judge.suspects(*listing)

    def _watch_directory(self, directory: str) -> None:
        is_top = directory in self._tops and not self.is_writable(directory)
        (self.tripwire if is_top else self.bell).offer(directory, inotify.ARRIVAL | MOVED_FROM)

    def watch_content(self, path: str) -> None:
        """A file that is harmless now may be given a secret in place."""
        if secretnames.kind_of(path):
            self.tripwire.offer(path, MODIFY)
        if self.counts_readers(path):
            self.bell.offer(path, _LOOKS | MODIFY | CLOSE_WRITE)

    def counts_readers(self, path: str) -> bool:
        """Read such a file only while the sandbox is frozen: the kernel merges two like events."""
        return self.is_writable(path) and bool(secretnames.kind_of(path))

    def watch_hidden(self, path: str) -> bool:
        """For its replacement, or while it is gone for its return. False if no watch is left."""
        is_watched = self.tripwire.add(os.path.dirname(path), inotify.ARRIVAL)
        if os.path.lexists(path):
            events = inotify.DEPARTURE | (0 if os.path.isdir(path) else MODIFY)
            is_watched &= self.tripwire.add(path, events)
        return is_watched

    def close(self) -> None:
        """The kernel waits a while for each batch of watches that goes, so all go in one."""
        self.tripwire.remove_all()
        self.bell.close()
        self.tripwire.close()


_RECENT_SECONDS = 2.0


class InSight:
    """The suspects that were left as they are, and those that the command wrote itself."""

    def __init__(self, lookout: Lookout) -> None:
        self._lookout = lookout
        # By inode, which stays through a rename: the last path, and the time and size of content.
        self._files: dict[tuple[int, int], tuple[str, tuple[int, int]]] = {}

    def add(self, path: str, status: os.stat_result) -> None:
        self._files[_inode(status)] = path, _content(status)

    def forget_gone(self, changed: Collection[str]) -> None:
        """Or a new file could inherit the standing of the one whose inode it gets."""
        for inode, (path, _) in list(self._files.items()):
            if path in changed and not ((now := host.status(path)) and _inode(now) == inode):
                del self._files[inode]

    def is_known_content(self, path: str, opened: OpenFiles) -> bool:
        """For a secret in a writable mount: whether the command has nothing to learn from it."""
        if not (status := host.status(path)) or os.path.isdir(path):
            return False
        _, content = self._files.get(_inode(status), ("", None))
        # gVisor keeps a file open after it has written it, so whoever closed it was the host.
        if self._lookout.was_saved(path) and opened.has_written(status):
            return False
        is_known = (
            content == _content(status)
            or opened.has_written(status)
            or (self._was_only_renamed(path, status) and opened.has_seen(status))
        )
        if is_known:
            self.add(path, status)
        return is_known

    def is_newly_exposed(self, path: str, status: os.stat_result) -> bool:
        """If not, the command may have opened it at any time, and was entitled to."""
        if _inode(status) in self._files or self._was_only_renamed(path, status):
            return False
        if self._lookout.was_shown(path):
            return False
        if os.path.isdir(path) and self._lookout.is_writable(path):
            return False  # The command has most likely made it.
        return time.time() - status.st_ctime < _RECENT_SECONDS

    def _was_only_renamed(self, path: str, status: os.stat_result) -> bool:
        """An editor too renames a file into place, but one that it has just written."""
        is_old = time.time() - status.st_mtime >= _RECENT_SECONDS
        return is_old and self._lookout.was_renamed(path)


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _content(status: os.stat_result) -> tuple[int, int]:
    return status.st_mtime_ns, status.st_size
