"""Telling which files outside a project were moved there from it. Pure."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from .._sys import paths

# A move keeps a file's size and time.
Mark = tuple[int, int]

_SECOND = 10**9


class Gone(NamedTuple):
    """A file of the host's that a job has deleted, or else changed."""

    mark: Mark
    is_deleted: bool


class Find(NamedTuple):
    """`sources` are what to copy back of one place outside, which holds the files `old_paths`."""

    sources: list[str]
    old_paths: list[str]


class Matcher:
    """A file that was edited after `began` is known by its name, but only in a `near` directory.

    An image is where installations and copies of the project go, so there it must be `strict`.
    """

    def __init__(
        self, gone: Mapping[str, Gone], began: int, near: Collection[str], *, strict: bool
    ) -> None:
        self._gone, self._began, self._near, self._strict = gone, began, near, strict
        self._by_mark: dict[Mark, list[str]] = {}
        self._by_name: dict[str, list[str]] = {}
        for path, ((size, time), _) in gone.items():
            # busybox's `mv` keeps only whole seconds.
            for mark in {(size, time), (size, time // _SECOND * _SECOND)}:
                self._by_mark.setdefault(mark, []).append(path)
            self._by_name.setdefault(os.path.basename(path), []).append(path)

    def find(self, place: str, files: Iterable[tuple[str, Mark]]) -> Find | None:
        """`place` is a new file or directory, and `files` are all the files at or below it."""
        matches = {path: self._old_paths(place, path, mark) for path, mark in files}
        if not (moved := [path for path, olds in matches.items() if olds]):
            return None
        is_whole = not self._strict or 2 * len(moved) >= len(matches)
        return Find([place] if is_whole else moved, [old for p in moved for old in matches[p]])

    def _old_paths(self, place: str, path: str, mark: Mark) -> list[str]:
        parent, leaf = os.path.split(place)
        if olds := self._by_mark.get(mark):
            may_be_a_copy = self._strict and path != place
            return [old for old in olds if self._gone[old].is_deleted or not may_be_a_copy]
        is_old = mark[1] < (self._began if mark[1] % _SECOND else self._began - _SECOND)
        if is_old or parent not in self._near or leaf.startswith("."):
            return []
        olds = self._by_name.get(os.path.basename(path), [])
        ending = paths.rebase(path, place, "/" + leaf)
        return [
            old
            for old in olds
            if not self._strict or (self._gone[old].is_deleted and old.endswith(ending))
        ]
