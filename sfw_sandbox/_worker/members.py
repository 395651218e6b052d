"""Finding every process that a job started, however it detached itself."""

import posix

from .._wire import libc
from .._wire.signals import signal

_CLONE_NEWUTS = 0x04000000
_MAX_KILL_ROUNDS = 50


def send(pid: int, number: int) -> None:
    try:
        posix.kill(pid, number)
    except ProcessLookupError:
        return


class Everyone:
    """The processes of a job that has the sandbox to itself."""

    def signal(self, number: int) -> None:
        send(-1, number)

    def remain(self) -> bool:
        try:
            posix.waitid(posix.P_ALL, 0, posix.WEXITED | posix.WNOHANG | posix.WNOWAIT)
        except ChildProcessError:
            return False
        return True


class Tagged:
    """The processes of one job among several.

    Each job gets its own UTS namespace. All descendants inherit it, and without capabilities
    none can leave it, unlike a process group or a session.
    """

    def __init__(self) -> None:
        libc.call("unshare", _CLONE_NEWUTS)
        self._tag = posix.readlink("/proc/self/ns/uts")

    def signal(self, number: int) -> None:
        seen: set[int] = set()
        # A process may fork while the list is read: KILL goes on until no new one shows up.
        for _ in range(_MAX_KILL_ROUNDS if number == signal.SIGKILL else 1):
            fresh = _processes() - seen
            if not fresh:
                return
            seen |= fresh
            for pid in sorted(fresh, reverse=True):
                if self._includes(pid):
                    send(pid, number)

    def remain(self) -> bool:
        return any(map(self._includes, _processes()))

    def _includes(self, pid: int) -> bool:
        try:
            threads = posix.listdir(f"/proc/{pid}/task")
        except OSError:
            return False
        # The first thread may have exited, and lost its namespaces, while the others run on.
        for thread in threads:
            try:
                return posix.readlink(f"/proc/{pid}/task/{thread}/ns/uts") == self._tag
            except OSError:
                continue
        return False


def _processes() -> set[int]:
    return {int(name) for name in posix.listdir("/proc") if name.isdigit()} - {1}
