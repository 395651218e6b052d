"""Trees that files are copied from. Each path starts at the tree's own root."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from .._config.errors import SandboxError
from .._image import bounds
from .._sys import paths
from . import wildcards
from .dockerfile import quoted

# Of all the paths of one instruction, which are kept in memory.
MOST_PATH_TEXT = 256 << 20


class Amount:
    """Counts what one instruction reads or writes."""

    def __init__(self) -> None:
        self._count = self._size = self._text = 0

    def add(self, path: str, entry: Entry) -> Entry:
        self._count, self._size = self._count + 1, self._size + entry.size
        self._text += len(path) + len(entry.target)
        if self._count > bounds.MOST_ENTRIES:
            raise bounds.too_large("the number of files to copy", bounds.MOST_ENTRIES)
        if self._size > bounds.MOST_BYTES:
            raise bounds.too_large("the size to copy", bounds.in_units(bounds.MOST_BYTES))
        if self._text > MOST_PATH_TEXT:
            raise bounds.too_large(
                "the length of all paths to copy", bounds.in_units(MOST_PATH_TEXT)
            )
        return entry


class Entry(NamedTuple):
    """`target` is a symlink's. Hard links to one file share an `identity`."""

    mode: int
    uid: int = 0
    gid: int = 0
    size: int = 0
    mtime: int = 0
    target: str = ""
    identity: object = None

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Source(Protocol):
    """Its methods follow no symlink, at any part of a path."""

    def entry(self, path: str) -> Entry | None: ...

    def names(self, directory: str) -> list[str]: ...

    def content(self, path: str, entry: Entry) -> Iterator[bytes]: ...

    def why_missing(self, path: str) -> str:
        """The rest of a message that starts with the path, which need not be resolved."""


def resolved(entry_at: Callable[[str], Entry | None], path: str) -> str:
    """Follow the symlinks on a path as if their tree were the root."""
    followed = 0

    def target_of(step: str) -> str | None:
        nonlocal followed
        target = (entry_at(checked_length(step)) or Entry(0)).target
        followed += bool(target)
        if followed > bounds.MOST_LINKS:
            raise SandboxError(f"{quoted(path)} leads through too many symlinks; look for a loop")
        return target or None

    return paths.trace(checked_length(path), target_of)[0]


def checked_length(path: str) -> str:
    if len(path) > bounds.LONGEST_PATH:
        raise SandboxError(
            f"{quoted(path)} is over {bounds.LONGEST_PATH} characters long; shorten it"
        )
    return path


def matches(source: Source, pattern: str) -> list[str]:
    """The paths that a pattern stands for. Past a wildcard, it leads through no symlink."""
    names = pattern.split("/")
    plain = next((n for n, name in enumerate(names) if wildcards.has_wildcard(name)), None)
    if plain is None:
        return [pattern]
    found = [resolved(source.entry, "/".join(names[:plain]))]
    for name in names[plain:]:
        expression = wildcards.for_name(wildcards.tokens_of(name))
        found = [
            posixpath.join(directory, name)
            for directory in found
            if (entry := source.entry(directory)) and entry.is_directory
            for name in filter(expression.match, source.names(directory))
        ]
    return [path for path in found if source.entry(path)]


def walk(source: Source, top: str) -> Iterator[tuple[str, Entry]]:
    """All that is below a directory, in order, and each directory before what it holds."""
    pending = [posixpath.join(top, name) for name in reversed(source.names(top))]
    while pending:
        if entry := source.entry(path := checked_length(pending.pop())):
            yield path, entry
            if entry.is_directory:
                pending += (f"{path}/{name}" for name in reversed(source.names(path)))
