"""Copying bytes between descriptors without ever blocking the worker."""

import posix

from .._wire import libc
from .loop import Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_F_SETPIPE_SZ = 1031
_DEFAULT_PIPE = 64 * 1024
_LARGEST_PIPE = 1024 * 1024
_shared_buffer = memoryview(bytearray(_DEFAULT_PIPE))
# For relays with bulk to move. Made on first use and kept, since fresh memory is slow in gVisor.
_large_buffers: list[memoryview | None] = [None] * 8


class Relay:
    """Copies `source` to `sink` until either ends, then calls `on_end`. It closes neither."""

    def __init__(self, loop: Loop, source: int, sink: int, on_end: "Callable[[], None]") -> None:
        self._loop = loop
        self._source = source
        self._sink = sink
        self._on_end = on_end
        self._unwritten = memoryview(b"")
        self._buffer = _shared_buffer
        self._enlarged = False
        self.ended = False
        posix.set_blocking(source, False)
        posix.set_blocking(sink, False)
        loop.readers[source] = self._read

    def end(self) -> None:
        if not self.ended:
            self._detach()
            self._on_end()

    def _detach(self) -> None:
        self.ended = True
        if self._buffer is not _shared_buffer:
            _large_buffers.append(self._buffer)
        self._loop.readers.pop(self._source, None)
        self._loop.writers.pop(self._sink, None)

    def _read(self) -> None:
        self._move()

    def _move(self) -> int:
        """Move one chunk and return its size: 0 at the end, or when nothing is there yet."""
        buffer = self._buffer
        try:
            count = posix.readv(self._source, [buffer])
        except BlockingIOError:
            return 0
        except OSError:
            count = 0
        if not count:
            self.end()
            return 0
        if count >= _DEFAULT_PIPE and not self._enlarged:
            self._enlarge()
        self._deliver(buffer[:count])
        return count

    def _enlarge(self) -> None:
        self._enlarged = True
        if _large_buffers:
            self._buffer = _large_buffers.pop() or memoryview(bytearray(_LARGEST_PIPE))
        try:
            libc.call("fcntl", self._source, _F_SETPIPE_SZ, _LARGEST_PIPE)
        except OSError:
            return  # Not a pipe.

    def _deliver(self, data: memoryview) -> None:
        if written := self._write(data):
            data = data[written:]
        if data and not self.ended:
            self._unwritten = memoryview(bytes(data)) if data.obj is _shared_buffer.obj else data
            del self._loop.readers[self._source]
            self._loop.writers[self._sink] = self._flush

    def _write(self, data: memoryview) -> int:
        try:
            return posix.write(self._sink, data)
        except BlockingIOError:
            return 0
        except OSError:
            self.end()
            return 0

    def _flush(self) -> None:
        self._unwritten = self._unwritten[self._write(self._unwritten) :]
        if not self._unwritten and not self.ended:
            self._room_again()

    def _room_again(self) -> None:
        del self._loop.writers[self._sink]
        self._loop.readers[self._source] = self._read
        self._resumed()

    def _resumed(self) -> None:
        """The sink has taken all that was held back."""


class OutputRelay(Relay):
    """Carries a job's output to the host, and owns both descriptors.

    A job never writes to a host pipe itself: gVisor raises no SIGPIPE on one, and a background
    child that kept it open would hide the end of the output.
    """

    def __init__(self, loop: Loop, source: int, sink: int) -> None:
        super().__init__(loop, source, sink, self._close)
        self._allowance: int | None = None
        # A pipe's writing end only polls as ready here when its reader has gone.
        loop.readers[sink] = self.end

    def finish(self) -> None:
        """Deliver what the job wrote before it ended, then close the host's end."""
        self._allowance = _LARGEST_PIPE
        if self._sink not in self._loop.writers:
            self._resumed()

    def _read(self) -> None:
        if self._allowance is not None:
            self._resumed()
        elif not (self._enlarged and self._splice()):
            self._move()

    def _splice(self) -> bool:
        """Move bulk with one copy fewer. Whatever keeps this from working, `_move` deals with."""
        try:
            return posix.splice(self._source, self._sink, _LARGEST_PIPE) > 0
        except BlockingIOError:
            del self._loop.readers[self._source]
            self._loop.writers[self._sink] = self._room_again
            return True
        except OSError:
            return False

    def _resumed(self) -> None:
        while self._allowance is not None and not self.ended and not self._unwritten:
            moved = self._move() if self._allowance > 0 else 0
            self._allowance -= moved
            if not moved and not self.ended:
                # Children that outlive the job may go on writing; it must not break them.
                self._detach()
                self._loop.close(self._sink)
                self._loop.readers[self._source] = self._discard

    def _discard(self) -> None:
        try:
            if posix.readv(self._source, [_shared_buffer]):
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        self._loop.close(self._source)

    def _close(self) -> None:
        self._loop.close(self._source)
        self._loop.close(self._sink)
