"""Holding the locks that the host's processes hold, so that no job is granted them."""

import posix
import sys

from .._wire import libc

_F_SETLK, _F_RDLCK, _F_WRLCK, _F_UNLCK = 6, 0, 1, 2
_LOCK_SH, _LOCK_EX, _LOCK_NB, _LOCK_UN = 1, 2, 4, 8
_END = 1 << 63

# Whether it is exclusive, its start and length, and whether it is an flock.
Lock = tuple[bool, int, int, bool]


class Locks:
    def __init__(self) -> None:
        self._files: dict[bytes, int] = {}

    def hold(self, path: bytes, wanted: list[Lock]) -> None:
        """These take the place of any earlier ones, with no moment in between."""
        try:
            if path in self._files and not (wanted and _is_at(self._files[path], path)):
                _flock(self._files[path], _LOCK_UN)  # A forked task may have a copy.
                posix.close(self._files.pop(path))
            if wanted:
                self._files[path] = self._files.get(path) or _open(path)
                _take(self._files[path], wanted)
        except OSError:
            return  # It has gone, or a job has the lock. The host will ask again.


def _is_at(fd: int, path: bytes) -> bool:
    return posix.access(path, posix.F_OK) and posix.fstat(fd).st_ino == posix.lstat(path).st_ino


def _open(path: bytes) -> int:
    flags = posix.O_NOFOLLOW | posix.O_NONBLOCK | posix.O_NOCTTY
    try:
        return posix.open(path, flags | posix.O_RDWR)
    except OSError:
        return posix.open(path, flags | posix.O_RDONLY)


def _take(fd: int, wanted: list[Lock]) -> None:
    flocks = [is_exclusive for is_exclusive, _, _, is_flock in wanted if is_flock]
    _flock(fd, (_LOCK_EX if any(flocks) else _LOCK_SH) if flocks else _LOCK_UN)
    ranges = sorted((start, length, alone) for alone, start, length, flock in wanted if not flock)
    for start, length, is_exclusive in ranges:
        _record_lock(fd, _F_WRLCK if is_exclusive else _F_RDLCK, start, length)
    position = 0
    for start, length, _ in ranges:
        if start > position:
            _record_lock(fd, _F_UNLCK, position, start - position)
        position = max(position, start + length if length else _END)
    if position < _END:
        _record_lock(fd, _F_UNLCK, position, 0)


def _flock(fd: int, operation: int) -> None:
    libc.call("flock", fd, operation | _LOCK_NB)


def _record_lock(fd: int, kind: int, start: int, length: int) -> None:
    fields = [kind.to_bytes(2, sys.byteorder), bytes(6)]
    fields += [number.to_bytes(8, sys.byteorder) for number in (start, length, 0)]
    libc.call("fcntl", fd, _F_SETLK, b"".join(fields))
