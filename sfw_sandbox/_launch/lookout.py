"""Finding the secrets that come to the host's files while a sandbox runs."""

from __future__ import annotations

import os

from .._plan import search, secretnames
from .._plan.hiding import Judge
from .._sys import inotify, paths, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._plan.hiding import Hiding
    from .._plan.view import View


class Lookout:
    """An event on the `tripwire` holds the sandbox up until it has been looked into.

    So that is only for the hidden files, their directories, and the top of a read-only project.
    All else is watched by the `bell`. `view` has no masks.
    """

    def __init__(self, rules: Hiding, view: View) -> None:
        self._rules = rules
        self._view = view
        self._has_writable = any(bind.writable and bind.source for bind in view.binds.values())
        self._named = [p for p in (*rules.stores, *rules.hidden.paths) if view.places_of(p)]
        self._above_named = {above for path in self._named for above in paths.ancestors(path)}
        bases = [base for base, _, _ in rules.hidden.patterns if view.places_of(base)]
        self._tops = list(dict.fromkeys([*rules.trees, *bases]))
        self.tripwire = inotify.Watches()
        try:
            self.bell = inotify.Watches()
        except OSError:
            self.tripwire.close()
            raise

    def is_writable(self, path: str) -> bool:
        return self._has_writable and bool(self._view.writable_places(path))

    def survey(self, judge: Judge) -> list[str]:
        """Watch all that there is, and return the paths that may be secrets."""
        for directory in filter(self._view.places_of, self._above_named):
            self._watch_directory(directory)
        walk = search.Search()
        found = [path for top in self._tops for path in self._explore(walk, top, judge)]
        return [*filter(os.path.lexists, self._named), *found]

    def suspects_among(self, changed: list[str], judge: Judge) -> list[str]:
        for watches in (self.tripwire, self.bell):
            if watches.has_missed_events or not self._above_named.isdisjoint(changed):
                watches.has_missed_events = False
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
        watches = self.tripwire if is_top else self.bell
        if len(watches) < inotify.MOST_WATCHES:
            watches.add(directory, inotify.ARRIVAL)

    def watch_content(self, path: str) -> None:
        """A file that is harmless now may be given a secret in place."""
        if secretnames.kind_of(path) and len(self.tripwire) < inotify.MOST_WATCHES:
            self.tripwire.add(path, inotify.MODIFY)

    def watch_hidden(self, path: str) -> bool:
        """For its replacement, or while it is gone for its return. False if no watch is left."""
        is_watched = self.tripwire.add(os.path.dirname(path), inotify.ARRIVAL)
        if os.path.lexists(path):
            events = inotify.DEPARTURE | (0 if os.path.isdir(path) else inotify.MODIFY)
            is_watched &= self.tripwire.add(path, events)
        return is_watched

    def close(self) -> None:
        """Each takes the kernel some milliseconds, and two at once take no longer."""
        other = system.Task(self.bell.close)
        self.tripwire.close()
        other.join()
