"""Sending the upper layer of a copy-on-write directory, in no more bytes than it occupies."""

import errno
import posix

from .._wire import entries
from .._wire.entries import Entry
from .._wire.packing import Packer, failure
from .._wire.sparse import filled_ranges

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .overlay import Overlays

_CHUNK = 256 * 1024
_CHARACTER_DEVICE = 0o02


class LayerPacker(Packer):
    """`room` bounds the sizes of all files together, since even a hole takes time to read."""

    def __init__(self, overlays: "Overlays", room: int) -> None:
        super().__init__(b"")
        self._overlays = overlays
        self._room = room
        self._first_names: dict[int, bytes] = {}
        self._directory_times: dict[bytes, int] = {}

    def _entries(self) -> "Iterator[tuple[Entry, int | None, bytes]]":
        for name, upper in self._overlays.uppers.items():
            yield from self._walk(None, b"/proc/self/fd/%d" % upper, name, 0)

    def _describe(self, name: bytes, status: posix.stat_result) -> Entry:
        entry = super()._describe(name, status)
        if status.st_mode >> 12 == _CHARACTER_DEVICE and status.st_rdev == 0:
            entry.kind = entries.REMOVED
        elif entry.kind == entries.DIRECTORY:
            self._directory_times[name] = status.st_ctime_ns
        return entry

    def _on_directory(self, entry: Entry, fd: int) -> None:
        try:
            if posix.getxattr(fd, self._overlays.opaque) == b"y":
                entry.kind = entries.REPLACED
        except OSError:
            return

    def _file(self, entry: Entry, fd: int) -> "Iterator[bytes]":
        try:
            status = posix.fstat(fd)
            if first := self._first_names.get(status.st_ino):
                yield Entry(entries.HARD_LINK, entry.name, entry.mode, len(first)).encode() + first
            elif status.st_size > self._room:
                yield failure(entry.name, errno.EFBIG).encode()
            else:
                self._room -= status.st_size
                if status.st_nlink > 1:
                    self._first_names[status.st_ino] = entry.name
                entry.kind, entry.size = entries.SPARSE, status.st_size
                yield entry.encode()
                yield from _runs(fd, entry.name, status.st_size)
        finally:
            posix.close(fd)

    def _ending(self) -> "Iterator[bytes]":
        """A rename during the walk could show as a deletion alone, so own up to any."""
        for name, was in self._directory_times.items():
            try:
                is_same = self._status(name).st_ctime_ns == was
            except OSError:
                is_same = False
            if not is_same:
                yield failure(name, errno.EAGAIN).encode()
        yield from super()._ending()

    def _status(self, name: bytes) -> posix.stat_result:
        uppers = self._overlays.uppers
        top, _, below = name.partition(b"/")
        upper, path = (uppers[top], below) if top in uppers else (uppers[b""], name)
        return posix.stat(path or b".", dir_fd=upper, follow_symlinks=False)


def _runs(fd: int, name: bytes, size: int) -> "Iterator[bytes]":
    sent = position = 0
    while position < size and (data := posix.pread(fd, min(size - position, _CHUNK), position)):
        for start, end in filled_ranges(data):
            yield entries.encode_run(position + start - sent, data[start:end])
            sent = position + end
        position += len(data)
    if sent < size:
        yield entries.encode_run(size - sent, b"")
    if position < size:
        yield failure(name, errno.EAGAIN).encode()  # It shrank.
