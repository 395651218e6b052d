"""An interpreter that was started ahead of its job. It has a job's rights, and gets no more trust.

It says once that it is ready. Given a job, it or its fork answers with a pid, and after a fork it
sends the wait status too.
"""

import _socket
import errno
import posix

from .._wire import libc, messages
from .._wire.signals import signal
from . import identity, members
from .loop import Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DESCRIPTOR = 4
_RESOURCES = 16


class Standby:
    def __init__(self, loop: Loop, ids: tuple[int, int]) -> None:
        self._loop = loop
        self._ids = ids
        self._socket, self.their_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._as_new: list[object] = []
        self.pid = 0

    def _number(self) -> int | None:
        try:
            text = self._socket.recv(9)
        except OSError:
            return None
        return int(text) if text.isdigit() else None

    def _on_number(self, take: "Callable[[int], None]") -> None:
        def read() -> None:
            del self._loop.readers[self._socket.fileno()]
            if (number := self._number()) is not None:
                take(number)

        self._loop.readers[self._socket.fileno()] = read

    def await_readiness(self, pid: int, on_ready: "Callable[[], None]") -> None:
        def note(_: int) -> None:
            self._as_new = self._settings()
            on_ready()

        self.pid = pid
        self._on_number(note)

    def hand_over(
        self, message: bytes, streams: dict[int, int], on_end: "Callable[[int], None]"
    ) -> int:
        """The job's pid. No other job runs here, so the wait for a fork holds nothing up."""
        messages.send_packet(self._socket, message, [streams[n] for n in sorted(streams)])
        pid = self._number()
        if pid is None or pid < 2:
            raise OSError(errno.ECHILD, "the interpreter has gone")
        self._on_number(lambda status: on_end(status & 0xFFFF))
        return pid

    def _settings(self) -> list[object]:
        """What a job can set on another process of its user, and a fork would inherit."""
        # Only that user may ask, and no job is running now.
        posix.setresgid(self._ids[1], -1, -1)
        posix.setresuid(self._ids[0], -1, -1)
        try:
            found: list[object] = [posix.getpriority(posix.PRIO_PROCESS, self.pid)]
            found.append(posix.sched_getaffinity(self.pid))
            for resource in range(_RESOURCES):
                libc.call("prlimit", self.pid, resource, None, limits := bytearray(16))
                found.append(limits)
        except OSError:
            return []
        finally:
            posix.setresgid(posix.getegid(), -1, -1)
            identity.become_worker()
        return found

    def is_as_new(self) -> bool:
        return bool(self._as_new) and self._settings() == self._as_new

    def close(self) -> None:
        self._loop.close(self._socket.detach())

    def dismiss(self) -> None:
        members.send(self.pid, signal.SIGKILL)
        posix.waitpid(self.pid, 0)
        self.close()
