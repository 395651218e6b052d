"""The secrets in what is mounted unasked: installations, and directories on PATH.

This runs before every boot, so it only lists directories and reads modes. What must be read to be
judged goes to `inspection`, whose answers are remembered until those files change.
"""

from __future__ import annotations

import os
import stat

from .._config.caller import Caller
from .._sys import host, paths
from .._sys.host import identity
from . import cache, ecosystems, secretnames, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_DEEPEST = 3
_MOST_ENTRIES_BELOW = 500
_MOST_REMEMBERED = 300
_OTHERS_READ = stat.S_IRGRP | stat.S_IROTH
_SETTINGS = "an installation's settings"
# The reason for a file that its tool needs, and that redaction can make harmless.
MIXED = "credentials among an installation's settings"
_OWNER_ONLY = "owner-only, on PATH"


class Search:
    """found: each secret's resolved path, with the reason to keep it out."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._seen: set[str] = set()
        self._answers: dict[str, tuple[object, list[str]]] | None = None
        self.found: dict[str, str] = {}

    def in_system(self) -> None:
        self._add(self._inspected("settings", "/etc", system.SITE_SETTINGS), MIXED)
        for prefix in ("/usr", "/usr/local"):
            self.in_installation(prefix)

    def in_installation(self, root: str, depth: int = 0) -> None:
        if root in self._seen:
            return
        self._seen.add(root)
        names = set(host.list_directory(root))

        def present(patterns: Sequence[str]) -> list[str]:
            near = [pattern for pattern in patterns if pattern.partition("/")[0] in names]
            return [path for pattern in near for path in _own_files(root, pattern)]

        settings, doubtful = present(ecosystems.SECRETS), present(ecosystems.MAY_HOLD_SECRETS)
        # The system's are in every sandbox, and the project's are part of the work.
        if paths.within_any(root, system.DIRECTORIES) or self._caller.in_project(root):
            settings, doubtful = [], settings + doubtful
        # Maven does not start with an empty settings.xml.
        doubtful += [path for path in settings if path.endswith(".xml")]
        settings = [path for path in settings if path not in doubtful]
        self._add(settings, _SETTINGS)
        self._add(self._inspected("settings", root, doubtful), MIXED)
        if "conda-meta" in names:
            read = [root + "/conda-meta", *present(ecosystems.CONDA_FILES)]
            for path in self._inspected("conda", root, read):
                self.found[path] = MIXED if secretnames.syntax_of(path) else _SETTINGS
        for pattern in ecosystems.NESTED if depth < _DEEPEST else ():
            if pattern.partition("/")[0] in names:
                for inner in _directories(root, pattern):
                    self.in_installation(inner, depth + 1)

    def in_programs(self, directory: str, *, is_installed: bool) -> None:
        """`is_installed` is for an installation's own directory, which its installer filled."""
        if directory + "/" in self._seen:
            return
        self._seen.add(directory + "/")
        level, budget = [directory], _MOST_ENTRIES_BELOW
        for depth in range(1 if is_installed else _DEEPEST):
            below = []
            for parent in level:
                entries = _statuses(parent, budget if depth else None)
                budget -= len(entries) if depth else 0
                self._judge(parent, entries, is_strict=not is_installed and not depth)
                below += [path for path, status in entries.items() if stat.S_ISDIR(status.st_mode)]
            level = [p for p in below if p not in self.found and not p.endswith("/node_modules")]

    def in_program(self, path: str) -> None:
        try:
            self._judge(path, {path: os.stat(path)}, is_strict=False)
        except OSError:
            return

    def _judge(self, place: str, entries: dict[str, os.stat_result], *, is_strict: bool) -> None:
        """With `is_strict`, an owner-only file that is no program is a secret under any umask."""
        private = [path for path, status in entries.items() if not status.st_mode & _OTHERS_READ]
        # Under a umask such as 077 everything is owner-only, so only the content can tell.
        is_usual = self._caller.umask & _OTHERS_READ == _OTHERS_READ
        if private and (len(private) == len(entries) or not is_strict):
            is_usual |= _is_private(place)
        files = [path for path in private if stat.S_ISREG(entries[path].st_mode)]
        if not is_usual:
            self._add([p for p in private if stat.S_ISDIR(entries[p].st_mode)], _OWNER_ONLY)
        check = "private" if not is_usual else "loose" if is_strict else "scripts"
        stamp = [(path, entries[path].st_ctime_ns) for path in files]
        self._add(self._remembered(check, place, files, stamp), _OWNER_ONLY)
        names = secretnames.candidates([path.rpartition("/")[2] for path in entries])
        named = [f"{place}/{name}" for name in names]
        named = [p for p in named if p in entries and not entries[p].st_mode & stat.S_IXUSR]
        self._add(self._inspected("named", place, named), "credentials, on PATH")

    def _add(self, secrets: list[str], reason: str) -> None:
        self.found |= dict.fromkeys(secrets, reason)

    def _inspected(self, check: str, place: str, files: Sequence[str]) -> list[str]:
        stamp = [(path, was) for path in files if (was := identity(path, by_content=True))]
        return self._remembered(check, place, [path for path, _ in stamp], stamp)

    def _remembered(self, check: str, place: str, files: list[str], stamp: object) -> list[str]:
        if not files:
            return []
        # A new release may judge otherwise.
        release = identity(__file__, by_content=True)
        if self._answers is None:
            self._answers = cache.load("installed", "", release) or {}
        key = f"{check} {place}"
        if key not in self._answers or self._answers[key][0] != stamp:
            from . import inspection

            self._answers = dict(list(self._answers.items())[-_MOST_REMEMBERED:])
            self._answers[key] = stamp, inspection.CHECKS[check](files)
            cache.store("installed", "", release, self._answers)
        return list(self._answers[key][1])


def _own_files(root: str, pattern: str) -> list[str]:
    """What a symlink leads to elsewhere is not mounted, and a project could aim it at anything."""
    found = [os.path.realpath(path) for path in host.matches(root, pattern)]
    return [path for path in found if paths.within(path, root) and os.path.isfile(path)]


def _directories(root: str, pattern: str) -> list[str]:
    found = [root]
    for part in pattern.split("/"):
        found = [p for top in found for p in host.matches(top, part) if not os.path.islink(p)]
    return found


def _is_private(path: str) -> bool:
    try:
        return os.path.isdir(path) and not os.stat(path).st_mode & _OTHERS_READ
    except OSError:
        return False


def _statuses(directory: str, most: int | None) -> dict[str, os.stat_result]:
    """Of each entry but the symlinks."""
    found: dict[str, os.stat_result] = {}
    try:
        entries = list(os.scandir(directory)) if most is None or most > 0 else []
    except OSError:
        return found
    for entry in entries[:most]:
        try:
            if not entry.is_symlink():
                found[entry.path] = entry.stat()
        except OSError:
            continue
    return found
