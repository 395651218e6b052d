"""Git's index, read without git: the project's own settings would make that run a program."""

from __future__ import annotations

import os

from .._sys import host, paths
from . import git

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

LARGEST = 256 << 20
_LONGEST_NAME = 4096
# Offsets in the file, and within an entry.
_FIRST_ENTRY, _MODE, _SIZE, _OBJECT_ID = 12, 24, 36, 40
# In the first byte of an entry's flags.
_ASSUME_UNCHANGED, _HAS_MORE_FLAGS = 0x80, 0x40


def worktree_of(path: str) -> str | None:
    return next((top for top in paths.ancestors(path) if os.path.lexists(top + "/.git")), None)


def git_directory(worktree: str) -> str:
    """The one that holds this worktree's own index."""
    found = git.directories_of(worktree + "/.git")[0]
    return next(filter(os.path.isdir, found), found[0])


class Index:
    """One that is missing or damaged tracks nothing. Names are relative to the worktree."""

    def __init__(self, directory: str, data: bytes) -> None:
        self._directory = directory
        self._data = data
        self._is_compressed = self._data[4:8] == b"\0\0\0\4"
        self._offsets: dict[bytes, int] | None = None
        self._algorithm, self._id_size = "sha1", 20
        # A split index keeps most of its entries in other files.
        self._shared: list[Index] = []

    @classmethod
    def read(cls, directory: str) -> Index:
        files = [directory + "/index", *host.matches(directory, "sharedindex.*")[:8]]
        index, *index._shared = (cls(directory, host.read_bytes(path, LARGEST)) for path in files)
        return index

    def tracked_at(self, name: str) -> list[str]:
        """The name itself, or all the names below it."""
        wanted = os.fsencode(name)
        found = [name for index in self._shared for name in index.tracked_at(name)]
        if self._is_compressed or wanted + b"\0" in self._data or wanted + b"/" in self._data:
            entries = self._entries()
            below = (entry for entry in entries if entry.startswith(wanted + b"/"))
            found += [name] if wanted in entries else map(os.fsdecode, below)
        return sorted(set(found))

    def names(self) -> set[str]:
        return {os.fsdecode(name) for index in (self, *self._shared) for name in index._entries()}

    def stages_the_same_as(self, other: Index) -> bool:
        """Times and inodes aside, which each `git status` refreshes. False if in doubt."""
        is_split = any(host.matches(self._directory, "sharedindex.*"))
        return bool(self._entries()) and not is_split and self._staged() == other._staged()

    def _staged(self) -> dict[bytes, bytes]:
        """Each name's mode, object and flags."""
        data, entries = self._data, self._entries()
        end = _OBJECT_ID + self._id_size + 2
        return {
            name: data[at + _MODE : at + _MODE + 4] + data[at + _OBJECT_ID : at + end]
            for name, at in entries.items()
        }

    def with_changes(self, before: Index, after: Index) -> bytes | None:
        """This index, with what another has staged. None for one that is split or unmerged."""
        sides = (self, before, after)
        if any(host.matches(self._directory, "sharedindex.*")) or not all(
            len(side._entries()) == int.from_bytes(side._data[8:_FIRST_ENTRY], "big")
            and side._data.startswith(b"DIRC")
            and not any(name.endswith(b"/") for name in side._entries())
            for side in sides
        ):
            return None
        old, new = before._staged(), after._staged()
        body = []
        for name in sorted(self._entries().keys() | new):
            source = self if old.get(name) == new.get(name) else after
            if (at := source._entries().get(name)) is not None:
                flags = at + _OBJECT_ID + self._id_size
                entry = source._data[
                    at : flags + (4 if source._data[flags] & _HAS_MORE_FLAGS else 2)
                ]
                body.append(entry + name + bytes(8 - len(entry + name) % 8))
        start = b"DIRC\0\0\0\3" + len(body).to_bytes(4, "big")
        return self._sealed(bytearray(b"".join([start, *body, bytes(self._id_size)])))

    def holds(self, name: str, content: bytes) -> bool:
        """Whether git's objects have this very content under this name."""
        import hashlib

        if (offset := self._entries().get(os.fsencode(name))) is None:
            return any(index.holds(name, content) for index in self._shared)
        return any(
            self._data.startswith(
                hashlib.new(self._algorithm, b"blob %d\0%s" % (len(form), form)).digest(),
                offset + _OBJECT_ID,
            )
            for form in (content, content.replace(b"\r\n", b"\n"))
        )

    def is_marked(self, name: str) -> bool:
        """Whether git assumes that this file is unchanged, and so does not look at it."""
        return any(self._data[at] & _ASSUME_UNCHANGED for at in self._flags_of([name]))

    def with_marks(self, names: Iterable[str], *, is_marked: bool = True) -> bytes:
        copy = bytearray(self._data)
        for at in self._flags_of(names):
            copy[at] = copy[at] & ~_ASSUME_UNCHANGED | _ASSUME_UNCHANGED * is_marked
        return self._sealed(copy)

    def _flags_of(self, names: Iterable[str]) -> list[int]:
        return [offset + _OBJECT_ID + self._id_size for offset in self._offsets_of(names)]

    def without_sizes(self, names: Iterable[str]) -> bytes:
        """A copy with which git judges these files by content. Git itself marks entries so."""
        copy = bytearray(self._data)
        for offset in self._offsets_of(names):
            copy[offset + _SIZE : offset + _OBJECT_ID] = bytes(4)
        return self._sealed(copy)

    def _offsets_of(self, names: Iterable[str]) -> list[int]:
        return list(filter(None, map(self._entries().get, map(os.fsencode, names))))

    def _sealed(self, copy: bytearray) -> bytes:
        import hashlib

        if not self._is_index():
            return self._data
        body = bytes(copy[: -self._id_size])
        return body + hashlib.new(self._algorithm, body).digest()

    def _is_index(self) -> bool:
        return bool(self._entries()) or self._data[8:_FIRST_ENTRY] == bytes(4)

    def _entries(self) -> dict[bytes, int]:
        if self._offsets is None:
            if git.object_format(git.common_directory(self._directory)) == "sha256":
                self._algorithm, self._id_size = "sha256", 32
            try:
                self._offsets = dict(self._parse()) if self._data.startswith(b"DIRC") else {}
            except (ValueError, IndexError):
                self._offsets = {}
        return self._offsets

    def _parse(self) -> Iterator[tuple[bytes, int]]:
        data, offset, name = self._data, _FIRST_ENTRY, b""
        held = 0
        for _ in range(int.from_bytes(data[8:_FIRST_ENTRY], "big")):
            flags = offset + _OBJECT_ID + self._id_size
            start = flags + (4 if data[flags] & _HAS_MORE_FLAGS else 2)
            kept = 0
            if self._is_compressed:  # A name then begins with most of the one before it.
                dropped, start = _number(data, start)
                kept = len(name) - dropped
            end = data.index(0, start, start + _LONGEST_NAME)
            name = name[:kept] + data[start:end]
            if (held := held + len(name)) > LARGEST:
                raise ValueError
            yield name, offset
            offset = end + 1 if self._is_compressed else offset + (end - offset + 8) // 8 * 8


def _number(data: bytes, start: int) -> tuple[int, int]:
    """One of git's numbers of up to two bytes, and where it ends."""
    if data[start] < 0x80:
        return data[start], start + 1
    return (data[start] - 0x7F << 7) + data[start + 1], start + 2
