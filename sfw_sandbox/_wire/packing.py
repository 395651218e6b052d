"""Walking a tree into a stream of entries, never following a link below its top."""

import errno
import posix

from . import entries
from .entries import Entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_CHUNK = 256 * 1024
_KINDS = {0o10: entries.FILE, 0o04: entries.DIRECTORY, 0o12: entries.LINK}


class Packer:
    """depth: how many levels to go down. largest: the largest file to send with its content.
    follow: whether the top may be a link.
    """

    def __init__(
        self,
        path: bytes,
        *,
        depth: int = entries.MAX_DEPTH + 1,
        largest: int = 1 << 62,
        follow: bool = True,
    ) -> None:
        self._path = path
        self._depth = depth
        self._largest = largest
        self._follow = follow

    def total(self) -> Entry:
        size = count = 0
        for entry, _, _ in self._entries():
            if entry.kind == entries.FILE:
                size += entry.size
            count += 1
        return Entry(entries.TOTAL, size=size, time=count)

    def chunks(self) -> "Iterator[bytes]":
        for entry, directory, leaf in self._entries():
            try:
                if entry.kind == entries.FILE:
                    fd = self._open(directory, leaf, posix.O_NONBLOCK | posix.O_NOCTTY)
                elif entry.kind == entries.LINK:
                    target = posix.readlink(leaf, dir_fd=directory)
                    entry.size = len(target)
            except OSError as error:
                entry = failure(entry.name, error.errno)
            if entry.kind == entries.FILE:
                yield from with_content(entry, fd)
            else:
                yield entry.encode() + (target if entry.kind == entries.LINK else b"")
        yield Entry(entries.END).encode()

    def _entries(self) -> "Iterator[tuple[Entry, int | None, bytes]]":
        return self._walk(None, self._path, b"", 0)

    def _open(self, directory: int | None, leaf: bytes, flags: int) -> int:
        follow = directory is None and self._follow
        return posix.open(leaf, flags | (0 if follow else posix.O_NOFOLLOW), dir_fd=directory)

    def _walk(
        self, directory: int | None, leaf: bytes, name: bytes, level: int
    ) -> "Iterator[tuple[Entry, int | None, bytes]]":
        """Each entry, with the open directory that holds it and its name there."""
        fd = None
        try:
            follow = directory is None and self._follow
            entry = self._describe(name, posix.stat(leaf, dir_fd=directory, follow_symlinks=follow))
            children: list[bytes] = []
            if entry.kind == entries.DIRECTORY and level < self._depth:
                fd = self._open(directory, leaf, posix.O_DIRECTORY)
                children = sorted(posix.listdir(b"/proc/self/fd/%d" % fd))
        except OSError as error:
            entry, children = failure(name, error.errno), []
        try:
            yield entry, directory, leaf
            for child in children:
                below = name + b"/" + child if name else child
                if entries.is_safe_name(below):
                    yield from self._walk(fd, child, below, level + 1)
                else:
                    yield failure(name, errno.ENAMETOOLONG), directory, leaf
        finally:
            if fd is not None:
                posix.close(fd)

    def _describe(self, name: bytes, status: posix.stat_result) -> Entry:
        kind = _KINDS.get(status.st_mode >> 12, entries.SPECIAL)
        if kind == entries.FILE and status.st_size > self._largest:
            kind = entries.UNREAD
        size = 0 if kind == entries.DIRECTORY else status.st_size
        return Entry(kind, name, status.st_mode, size, status.st_mtime_ns)


def failure(name: bytes, code: int | None) -> Entry:
    return Entry(entries.FAILURE, name, code or errno.EIO)


def with_content(entry: Entry, fd: int) -> "Iterator[bytes]":
    try:
        first = posix.read(fd, _CHUNK)
        if len(first) < _CHUNK and not posix.read(fd, 1):
            # What was read counts: files in /proc give no size, and any file may have changed.
            entry.size = len(first)
        left = entry.size - min(len(first), entry.size)
        yield entry.encode() + first[: entry.size]
        while left:
            chunk = posix.pread(fd, min(left, _CHUNK), entry.size - left)
            if not chunk:
                raise OSError(errno.ESTALE, "the file shrank while it was read")
            left -= len(chunk)
            yield chunk
    finally:
        posix.close(fd)
