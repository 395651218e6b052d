"""Letting only one side write a SQLite database, since no lock passes into or out of gVisor.

While the launcher has the whole file locked, the database is the sandbox's, and everyone else
waits. While it cannot get that lock, the worker holds those that make a writer inside wait.
"""

import fcntl
import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress

from .._fs.hostpath import open_resolved
from .._sys import forking, host
from .._sys.locks import Lock

_MAGIC = b"SQLite format 3\0"
_SMALLEST_PAGE = 512
_JOURNALS = ("-wal", "-journal")
_ENDINGS = (".db", ".db3", ".sqlite", ".sqlite3", ".s3db", ".sl3", ".sqlitedb")
# A database can have any name, but most files in a project have one of these endings.
_NEVER = (
    *(".py", ".pyc", ".pyi", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".vue", ".map", ".json"),
    *(".c", ".h", ".cc", ".cpp", ".hpp", ".o", ".d", ".go", ".rs", ".rb", ".php", ".cs", ".sh"),
    *(".java", ".kt", ".class", ".html", ".css", ".scss", ".md", ".rst", ".txt", ".csv", ".xml"),
    *(".yml", ".yaml", ".toml", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".po", "-shm", *_JOURNALS),
)

# The bytes that SQLite locks, in the database and in the index of its write-ahead log.
_WHOLE = Lock(True)
_WRITER, _READER = Lock(True, 0x40000001, 1), Lock(False, 0x40000002, 510)
_LOG_WRITER, _LOG_READERS, _LOG_USER = Lock(True, 120, 3), Lock(False, 123, 5), Lock(False, 128, 1)
_FLOCK = struct.Struct("hhqqi4x")

# Closing any descriptor of a file drops all of this process's record locks on it, and our caller
# may have the database open. So such a descriptor waits here for its next use.
_parked: dict[tuple[int, int, int], list[int]] = {}


def possible_databases(directory: str, names: list[str]) -> list[str]:
    """As much of a listing as `among` needs."""
    return [name for name in names if name.endswith(_JOURNALS) or not name.endswith(_NEVER)]


def among(directory: str, names: Iterable[str]) -> list[str]:
    """The databases that have these names, or that have journals with these names."""
    found = []
    for name in names:
        if name.endswith(_JOURNALS):
            path = f"{directory}/{name.rpartition('-')[0]}"
            found += [path] if _is_database(path, may_be_empty=True) else []
        elif not name.endswith(_NEVER):
            path = f"{directory}/{name}"
            found += [path] if _is_database(path, may_be_empty=name.endswith(_ENDINGS)) else []
    return found


def _is_database(path: str, *, may_be_empty: bool) -> bool:
    status = host.status(path)
    if not status or status.st_size % _SMALLEST_PAGE or not stat.S_ISREG(status.st_mode):
        return False
    if not status.st_size:
        return may_be_empty
    with suppress(OSError):
        file = _File(path, os.O_RDONLY)
        try:
            return os.pread(file.fd, len(_MAGIC), 0) == _MAGIC
        finally:
            file.close()
    return False


class _File:
    """Its locks belong to the descriptor, so they also hold against this process's own SQLite."""

    def __init__(self, path: str, access: int) -> None:
        with forking.lock:
            self.status = os.lstat(path)
            if parked := _parked.get((self.status.st_dev, self.status.st_ino, access)):
                self.fd = parked.pop()
            else:
                self.fd = forking.keep_private(open_resolved(path, access | os.O_NONBLOCK))
        self.status = os.fstat(self.fd)
        self._key = (self.status.st_dev, self.status.st_ino, access)

    def is_at(self, path: str) -> bool:
        with suppress(OSError):
            return os.path.samestat(self.status, os.lstat(path))
        return False

    def take(self, lock: Lock) -> bool:
        kind = fcntl.F_WRLCK if lock.is_exclusive else fcntl.F_RDLCK
        try:
            _ask(self.fd, fcntl.F_OFD_SETLK, kind, lock)
        except OSError:
            return False
        return True

    def close(self) -> None:
        if _is_locked(self.fd):
            _ask(self.fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK)
            with forking.lock:
                _parked.setdefault(self._key, []).append(self.fd)
        else:
            forking.close_private(self.fd)


def _ask(fd: int, command: int, kind: int, lock: Lock = _WHOLE) -> int:
    request = _FLOCK.pack(kind, os.SEEK_SET, lock.start, lock.length, 0)
    return int(_FLOCK.unpack(fcntl.fcntl(fd, command, request))[0])


def _is_locked(fd: int) -> bool:
    """Through any other descriptor."""
    with suppress(OSError):
        return _ask(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK
    return False


class Database:
    """Making it raises OSError for a file that neither we nor the command can write."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.log_index = path + "-shm"
        self.file = _File(path, os.O_RDWR)
        self._index: _File | None = None
        self.is_ours = False

    def claim(self) -> None:
        self.is_ours = self.is_ours or self.file.take(_WHOLE)
        if self.is_ours:
            self._leave_log()

    def locks_for_worker(self) -> dict[str, list[Lock]]:
        """By path. Where that is safe, they leave the command free to read."""
        if self.is_ours:
            return {}
        mode = os.pread(self.file.fd, 1, 18)
        if mode == b"\1":
            return {self.path: [_WRITER]}
        if mode == b"\2" and self._join_log():
            return {self.path: [_READER], self.log_index: [_LOG_WRITER, _LOG_READERS, _LOG_USER]}
        return {self.path: [_WHOLE]}

    def _join_log(self) -> bool:
        """Like an idle connection, which keeps the others from removing or resetting the log."""
        if not self._index and os.path.exists(self.log_index) and self.file.take(_READER):
            with suppress(OSError):
                self._index = _File(self.log_index, os.O_RDONLY)
        return bool(self._index and self._index.take(_LOG_USER))

    def _leave_log(self) -> None:
        index, self._index = self._index, None
        if index:
            index.close()

    def close(self) -> None:
        self._leave_log()
        self.file.close()
        _close_parked()


def _close_parked() -> None:
    """Those whose files nobody has locked any more."""
    with forking.lock:
        for key, parked in list(_parked.items()):
            if not (parked and _is_locked(parked[0])):
                for fd in _parked.pop(key):
                    forking.close_private(fd)


os.register_at_fork(after_in_child=_parked.clear)
