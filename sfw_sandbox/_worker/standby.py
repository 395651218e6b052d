"""An interpreter that was started ahead of its job. It has a job's rights, and gets no more trust.

It says once that it is ready. Given a job, it or its fork answers with a pid, and after a fork it
sends the wait status too. A pid starts with a plus sign.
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

    def _word(self) -> bytes:
        try:
            return self._socket.recv(9)
        except OSError:
            return b""

    def _on_number(self, take: "Callable[[int], None]") -> None:
        def read() -> None:
            del self._loop.readers[self._socket.fileno()]
            if (word := self._word()).isdigit():
                take(int(word))

        self._loop.readers[self._socket.fileno()] = read

    def await_readiness(self, pid: int, on_ready: "Callable[[], None]") -> None:
        def note(_: int) -> None:
            self._as_new = self._settings()
            on_ready()

        self.pid = pid
        self._on_number(note)

    def await_end_of_fork(self, on_end: "Callable[[], None]") -> None:
        """A fork is not the worker's child, so no SIGCHLD tells of its end."""
        self._on_number(lambda _: on_end())

    def fork_ahead(self) -> None:
        """Between two jobs. If the next is not for that fork, its end kills it with the rest."""
        self._loop.readers.pop(self._socket.fileno(), None)
        self._socket.setblocking(False)
        try:
            while self._word():  # Statuses, which would pile up if no job was ever handed over.
                continue
            self._socket.send(b"fork", _socket.MSG_NOSIGNAL)
        finally:
            self._socket.setblocking(True)

    def hand_over(
        self, message: bytes, streams: dict[int, int], on_end: "Callable[[int], None]"
    ) -> int:
        """The job's pid. No other job runs here, so the wait for a fork holds nothing up."""
        self._loop.readers.pop(self._socket.fileno(), None)
        messages.send_packet(self._socket, message, [streams[n] for n in sorted(streams)])
        # A status is that of a fork that was made ahead, and went with another job.
        while (word := self._word()).isdigit():
            continue
        pid = int(word) if word[:1] == b"+" and word[1:].isdigit() else 0
        if pid < 2:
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
