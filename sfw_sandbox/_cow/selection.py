"""`--only` and `--exclude`. A glob's `*` also matches `/`, and a directory takes all below it."""

import fnmatch
import os
import re
from collections.abc import Sequence

from .._config.checks import as_list
from .._config.errors import SandboxError
from .._sys import paths
from .changeset import Change


class _Globs:
    def __init__(self, globs: Sequence[str], what: str) -> None:
        self.globs = [os.path.normpath(glob) for glob in as_list(globs, what)]
        self._matches: dict[str, frozenset[str]] = {"": self._own(".")}

    def _own(self, name: str) -> frozenset[str]:
        return frozenset(g for g in self.globs if g == name or fnmatch.fnmatchcase(name, g))

    def matching(self, path: str) -> frozenset[str]:
        if path not in self._matches:
            self._matches[path] = self.matching(path.rpartition("/")[0]) | self._own(path)
        return self._matches[path]


class Selection:
    def __init__(self, only: Sequence[str], exclude: Sequence[str]) -> None:
        self._only = _Globs(only, "only")
        self._exclude = _Globs(exclude, "exclude")

    def among(self, changes: list[Change]) -> list[Change]:
        if self._only.globs:
            changes = [change for change in changes if self._only.matching(change.path)]
            used = {glob for change in changes for glob in self._only.matching(change.path)}
            if unused := set(self._only.globs) - used:
                raise SandboxError(
                    f"--only {min(unused)} matches no change; see `sfw-sandbox diff --stat`"
                )
        if self._exclude.globs:
            changes = [change for change in changes if not self._exclude.matching(change.path)]
        return changes

    def takes(self, path: str) -> bool:
        is_named = not self._only.globs or self._only.matching(path)
        return bool(is_named) and not self._exclude.matching(path)

    def excludes(self, path: str) -> bool:
        return bool(self._exclude.matching(path))

    def names(self, path: str, guard: str) -> bool:
        """Naming a guard means spelling it out: a wildcard that happens to match does not count."""
        starts = (re.split(r"[*?\[]", glob)[0] for glob in self._only.matching(path))
        return any(paths.within(start, guard) for start in starts)
