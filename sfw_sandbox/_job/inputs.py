"""A job's input.

runsc never gets the caller's own descriptor: it would read a file from the start, could change
its mode, and would leave O_NONBLOCK set. Input that the job does not read stays unread.
"""

from __future__ import annotations

import os
import select
import stat

from .._sys import forking, system
from .._sys.cpython import sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_CHUNK = 64 * 1024
_PAGE = os.sysconf("SC_PAGE_SIZE")
_SPLICE_F_NONBLOCK = 2


class Input:
    """No input. A subclass supplies the descriptor that the job reads."""

    mode = "null"
    # Where the job starts, if it gets a file and not a pipe.
    offset: int | None = None

    def seekable(self) -> Input:
        """The same input as a file, if it is one."""
        return self

    def read_to(self, offset: int) -> None:
        """The job says where in that file it stopped."""

    def open(self) -> int | None:
        """The descriptor to pass inside. The caller closes it."""
        return None

    def terminal(self) -> tuple[bytes, bytes] | None:
        """The settings and size of the terminal that the job should get, if any."""
        return None

    def close(self) -> None:
        """The job has ended."""


class Closed(Input):
    mode = "closed"


class _Reopened(Input):
    """A pipe opened anew: the same queue of bytes, but with flags of its own."""

    mode = "passed"

    def __init__(self, fd: int) -> None:
        self._path = f"/proc/self/fd/{fd}"

    def open(self) -> int:
        return os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)


class Fed(Input):
    """A fresh pipe that a thread fills."""

    mode = "passed"

    def __init__(self) -> None:
        self._task: system.Task | None = None
        self._ended = system.Flag()

    def open(self) -> int:
        # Our copy of the reading end tells how much the job left unread.
        self._reader, self._writer = forking.private_pipe()
        os.set_blocking(self._writer, False)
        self._task = system.Task(self._run)
        return os.dup(self._reader)

    def _run(self) -> None:
        try:
            self._feed()
        finally:
            os.close(self._writer)

    def _feed(self) -> None:
        raise NotImplementedError

    def _wait(self, fd: int, events: int, timeout: float | None = None) -> bool:
        """Whether `fd` became ready while the job was still running."""
        ready = system.poll({fd: events, self._ended.fd: select.POLLIN}, timeout)
        return fd in ready and not self._ended.is_set

    def _put(self, data: bytes) -> int:
        """Write as much as the job lives to have room for."""
        view = memoryview(data)
        while view and self._wait(self._writer, select.POLLOUT):
            view = view[os.write(self._writer, view) :]
        return len(data) - len(view)

    def close(self) -> None:
        if self._task:
            task, self._task = self._task, None
            self._ended.set()
            task.join(1)
            self._give_back(system.unread_bytes(self._reader))
            os.close(self._reader)
            if task.error and not isinstance(task.error, OSError):
                raise task.error

    def _give_back(self, unread: int) -> None:
        """Leave the source where the job stopped reading."""


class Chunks(Fed):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        super().__init__()
        self._chunks = chunks

    def _feed(self) -> None:
        for chunk in self._chunks:
            if len(chunk) > _CHUNK:
                system.resize_pipe(self._writer, 1 << 20)
            if self._put(chunk) < len(chunk):
                return


class _File(Fed):
    def __init__(self, fd: int) -> None:
        super().__init__()
        self._fd = fd
        self._offset = os.lseek(fd, 0, os.SEEK_CUR)

    def seekable(self) -> Input:
        from . import readonly

        protected = readonly.reopen(self._fd, self._offset)
        return self if protected is None else _Seekable(self._fd, self._offset, protected)

    def _feed(self) -> None:
        while not self._ended.is_set and (data := os.pread(self._fd, _CHUNK, self._offset)):
            self._offset += self._put(data)

    def _give_back(self, unread: int) -> None:
        os.lseek(self._fd, self._offset - unread, os.SEEK_SET)


class _Seekable(Input):
    """The job's file begins at `start` in the caller's."""

    mode = "passed"
    offset = 0

    def __init__(self, fd: int, start: int, protected: int) -> None:
        self._fd = fd
        self._start = start
        self._protected = protected

    def open(self) -> int:
        return os.dup(self._protected)

    def read_to(self, offset: int) -> None:
        reached = min(self._start + offset, os.fstat(self._fd).st_size)
        # Never backwards: a shell that reads its script from here would run that text again.
        if offset and reached > os.lseek(self._fd, 0, os.SEEK_CUR):
            os.lseek(self._fd, reached, os.SEEK_SET)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self._protected)


class _Peeked(Fed):
    """A socket, or a pipe that cannot be reopened. Bytes are taken only once the job has them."""

    def __init__(self, fd: int, peek: Callable[[int, int], int]) -> None:
        super().__init__()
        self._fd = fd
        self._peek = peek
        self._lent = 0

    def _feed(self) -> None:
        # With room for one page only, the pipe is writable exactly when the job has emptied it.
        system.resize_pipe(self._writer, _PAGE)
        while self._wait(self._fd, select.POLLIN):
            try:
                self._lent = self._peek(self._fd, self._writer)
            except BlockingIOError:
                continue
            if not self._lent or not self._wait(self._writer, select.POLLOUT):
                return
            self._give_back(0)

    def _give_back(self, unread: int) -> None:
        taken, self._lent = self._lent - unread, 0
        if taken > 0 and system.readable(self._fd):
            os.read(self._fd, taken)


def _peek_socket(fd: int, pipe: int) -> int:
    sock = sockets.socket(fileno=fd)
    try:
        return os.write(pipe, sock.recv(_PAGE, sockets.MSG_PEEK | sockets.MSG_DONTWAIT))
    finally:
        sock.detach()


def _peek_pipe(fd: int, pipe: int) -> int:
    from .._wire import libc

    return libc.call("tee", fd, pipe, _PAGE, _SPLICE_F_NONBLOCK)


class Device(Fed):
    """Read ahead, since a device cannot be peeked at; but only while `may_read` says so."""

    def __init__(self, fd: int, may_read: Callable[[], bool] = lambda: True) -> None:
        super().__init__()
        self._fd = fd
        self._may_read = may_read

    def _feed(self) -> None:
        while not self._ended.is_set:
            if not self._may_read():
                system.readable(self._ended.fd, 0.05)
            elif self._wait(self._fd, select.POLLIN, 0.1) and self._may_read():
                try:
                    data = os.read(self._fd, _CHUNK)
                except BlockingIOError:
                    continue
                except OSError:
                    if self._may_read():
                        return
                    continue  # Sent to the background just now.
                if not data:
                    return
                self._put(data)


def from_descriptor(fd: int) -> Input:
    status = os.fstat(fd)
    if stat.S_ISREG(status.st_mode) or stat.S_ISBLK(status.st_mode):
        return _File(fd)
    if stat.S_ISSOCK(status.st_mode):
        return _Peeked(fd, _peek_socket)
    if stat.S_ISFIFO(status.st_mode):
        path = f"/proc/self/fd/{fd}"
        is_anonymous = os.readlink(path).startswith("pipe:")
        return (
            _Reopened(fd) if is_anonymous and os.access(path, os.R_OK) else _Peeked(fd, _peek_pipe)
        )
    if stat.S_ISCHR(status.st_mode) and status.st_rdev != os.makedev(1, 3):
        return Device(fd)
    return Input()
