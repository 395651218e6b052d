"""A job's output. Each stream has its own thread, so a stalled reader delays no deadline."""

from __future__ import annotations

import errno
import os
import select
import stat

from .._sys import system
from .._sys.cpython import Lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .._sys.clipboard import ClipboardGuard

_CHUNK = 64 * 1024
_BULK = 1024 * 1024
TAIL = 8 * 1024


class Budget:
    """The bytes that a job's streams may carry together."""

    def __init__(self, limit: int | None, *, truncates: bool = False) -> None:
        self.limit = limit
        self.truncates = truncates
        self.exceeded = False
        self._left = limit or 0
        self._lock = Lock()

    def take(self, wanted: int) -> int:
        if self.limit is None:
            return wanted
        with self._lock:
            granted = min(wanted, self._left)
            self._left -= granted
            self.exceeded |= granted < wanted
        return granted


class Output:
    """Hands what the job writes to the descriptors `numbers` to `write`, a chunk at a time."""

    def __init__(self, numbers: list[int], write: Callable[[bytes], object]) -> None:
        self.numbers = numbers
        self.count = 0
        # The end of the stream, from which hints are drawn.
        self.tail = b""
        # Asked about what has arrived, before that goes on. False ends the stream.
        self.may_pass: Callable[[], bool] = lambda: True
        self._write = write
        self._bulk = False

    def leads_to(self, fd: int) -> bool:
        return False

    def guard_clipboard(self) -> None:
        """If this leads to a terminal, keep the job from its clipboard."""

    def pump(self, pipe: int, budget: Budget, abandoned: system.Flag) -> None:
        """Run until the stream ends, the budget is spent or the job is abandoned."""
        self._abandoned = abandoned
        while self._wait_for_data(pipe) and self._move(pipe, budget):
            pass

    def _wait_for_data(self, pipe: int) -> bool:
        system.poll({pipe: select.POLLIN, self._abandoned.fd: select.POLLIN}, None)
        return not self._abandoned.is_set

    def _move(self, pipe: int, budget: Budget) -> bool:
        data = os.read(pipe, _BULK if self._bulk else _CHUNK)
        if data and not self.may_pass():
            return False
        if len(data) == _CHUNK and not self._bulk:
            # Only now: large pipes count against a quota that all of the user's programs share.
            self._bulk = True
            system.resize_pipe(pipe, _BULK)
        kept = data[: budget.take(len(data))]
        if kept:
            self.tail = (self.tail + kept[-TAIL:])[-TAIL:]
            self._write(kept)
            self.count += len(kept)
        return bool(data) and (budget.truncates or len(kept) == len(data))


class Capture(Output):
    def __init__(
        self,
        number: int,
        observe: Callable[[bytes], object] | None = None,
        keep_last: int | None = None,
    ) -> None:
        self._chunks = bytearray()
        chunks = self._chunks
        observer = None if observe is None else system.with_our_signal_mask(observe)

        def keep(data: bytes) -> None:
            chunks.extend(data)
            if keep_last is not None and len(chunks) > keep_last:
                del chunks[: len(chunks) - keep_last]
            if observer:
                observer(data)

        super().__init__([number], keep)

    def value(self) -> bytes:
        return bytes(self._chunks)


class ToDescriptor(Output):
    """Writes to one of the caller's descriptors, leaving its flags and offset to the kernel."""

    def __init__(self, numbers: list[int], fd: int) -> None:
        super().__init__(numbers, self._write_all)
        self._fd = fd
        self._guard: ClipboardGuard | None = None
        self._enlarged = False
        self._is_pipe = stat.S_ISFIFO(os.fstat(fd).st_mode)

    def leads_to(self, fd: int) -> bool:
        status = os.fstat(fd)
        is_null = stat.S_ISCHR(status.st_mode) and status.st_rdev == os.makedev(1, 3)
        return os.path.sameopenfile(self._fd, fd) and not is_null

    def guard_clipboard(self) -> None:
        if os.isatty(self._fd):
            from .._sys.clipboard import ClipboardGuard

            self._guard = ClipboardGuard()

    def pump(self, pipe: int, budget: Budget, abandoned: system.Flag) -> None:
        try:
            super().pump(pipe, budget, abandoned)
            self._write_all(b"", is_last=True)
        except OSError as error:
            # The reader has gone. Our end closes next, which the worker turns into a SIGPIPE.
            hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(self._fd).st_mode)
            if error.errno not in (errno.EPIPE, errno.ECONNRESET) and not hung_up:
                raise

    def _wait_for_data(self, pipe: int) -> bool:
        interests = {pipe: select.POLLIN, self._abandoned.fd: select.POLLIN}
        ready = system.poll(interests | ({self._fd: 0} if self._is_pipe else {}), None)
        return not self._abandoned.is_set and self._fd not in ready

    def _move(self, pipe: int, budget: Budget) -> bool:
        waiting = system.unread_bytes(pipe) if self._bulk and self._is_pipe else 0
        if waiting < _CHUNK or budget.limit is not None:
            return super()._move(pipe, budget)
        if not self.may_pass():
            return False
        # Between pipes, bulk data moves without being copied, and a larger pipe wakes us less.
        if not self._enlarged:
            self._enlarged = True
            system.resize_pipe(self._fd, _BULK)
        try:
            self.count += os.splice(pipe, self._fd, waiting)
        except BlockingIOError:
            self._wait_for_room()
        return True

    def _write_all(self, data: bytes, *, is_last: bool = False) -> None:
        view = memoryview(self._guard.feed(data, is_last=is_last) if self._guard else data)
        while view and not self._abandoned.is_set:
            try:
                view = view[os.write(self._fd, view) :]
            except BlockingIOError:
                self._wait_for_room()

    def _wait_for_room(self) -> None:
        system.poll({self._fd: select.POLLOUT, self._abandoned.fd: select.POLLIN}, None)


def to_descriptors(stdout: int | None, stderr: int | None) -> list[Output]:
    """One pipe serves both where they are the same file, which keeps their order."""
    outputs: list[Output] = [
        ToDescriptor([n], fd) for n, fd in ((1, stdout), (2, stderr)) if fd is not None
    ]
    if stdout is not None and stderr is not None and outputs[0].leads_to(stderr):
        return [ToDescriptor([1, 2], stdout)]
    return outputs
