"""Small tools for descriptors, threads and processes, safe in a library on any thread."""

from __future__ import annotations

import fcntl
import os
import resource
import select

from .._wire.signals import signal
from . import forking
from .cpython import Lock, start_new_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import ParamSpec

    Arguments = ParamSpec("Arguments")

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
F_SETSIG = 10
# The signals that a job in the foreground gets in our place.
FORWARDED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT),
    *(signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
)


def accept_signals() -> None:
    """Let in any that the command line held back while it started up."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, FORWARDED)


def occupy_closed_descriptors() -> None:
    """Keep the files that we open from becoming our own stdin, stdout or stderr."""
    while (fd := os.open("/dev/null", os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def allow_many_descriptors() -> None:
    """For a process of our own. A published connection takes three, and 1,024 is a usual limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(8192, hard)), hard))


def open_pidfd(pid: int) -> int:
    """A handle that keeps naming this process even after its pid is reused."""
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)  # noqa: TID251
    from .._wire import libc  # Portable Python builds leave the pidfd calls out.

    return libc.call("syscall", _PIDFD_OPEN, pid, 0)


def memory_file(name: str) -> int:
    """A file that is on no disk, and can be sealed."""
    from .._wire import libc  # Portable Python builds leave this call out too.

    return libc.call("memfd_create", name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)


def pid_of(pidfd: int) -> int:
    with open(f"/proc/self/fdinfo/{pidfd}", "rb") as facts:
        return int(facts.read().partition(b"Pid:")[2].split()[0])


def signal_pidfd(pidfd: int, number: int) -> None:
    try:
        if hasattr(signal, "pidfd_send_signal"):
            signal.pidfd_send_signal(pidfd, number)
        else:
            from .._wire import libc

            libc.call("syscall", _PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)
    except ProcessLookupError:
        return


def signal_on_activity(fd: int, pid: int, number: int) -> None:
    """The kernel then sends the signal within the very call that causes the activity."""
    fcntl.fcntl(fd, fcntl.F_SETOWN, pid)
    fcntl.fcntl(fd, F_SETSIG, number)
    fcntl.fcntl(fd, fcntl.F_SETFL, fcntl.fcntl(fd, fcntl.F_GETFL) | os.O_ASYNC)


def spawn(command: list[str], env: dict[str, str], stdin: int, log: str, *more: int) -> int:
    """Start a program with none of our descriptors but those given; `more` become 3 and up.

    Its own process group keeps the terminal's signals from it.
    """
    first_free = 3 + len(more)
    with forking.lock:
        # Copied above the numbers that they are about to be given.
        copies = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, first_free) for fd in (stdin, *more)]
        unwanted = [fd for fd in inherited_descriptors() if fd >= first_free]
        # posix_spawn refuses to name a descriptor above the soft limit, which a parent can leave.
        too_high = [fd for fd in unwanted if fd >= os.sysconf("SC_OPEN_MAX")]
        actions: list[tuple[int, ...] | tuple[int, int, str, int, int]] = [
            (os.POSIX_SPAWN_DUP2, copies[0], 0),
            (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
            *((os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(copies[1:], 3)),
            *((os.POSIX_SPAWN_CLOSE, fd) for fd in unwanted if fd not in too_high),
        ]
        try:
            for fd in too_high:
                os.set_inheritable(fd, False)
            return os.posix_spawn(
                command[0],
                command,
                env,
                file_actions=actions,
                setpgroup=0,
                setsigmask=(),
                setsigdef=(signal.SIGCHLD, signal.SIGTERM),
            )
        finally:
            for fd in too_high:
                os.set_inheritable(fd, True)
            for fd in copies:
                os.close(fd)


def reap(pid: int) -> None:
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        return  # The caller ignores SIGCHLD, or reaps every child.


def is_inherited(fd: int) -> bool:
    """Whether this descriptor is open and none of ours, which all close on exec."""
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False


def inherited_descriptors() -> list[int]:
    return list(filter(is_inherited, map(int, os.listdir("/proc/self/fd"))))


def poll(interests: Mapping[int, int], timeout: float | None) -> dict[int, int]:
    """The events on each ready descriptor. Errors and hang-ups are always reported."""
    poller = select.poll()
    for fd, events in interests.items():
        poller.register(fd, events)
    return dict(poller.poll(None if timeout is None else min(max(timeout, 0), 86400) * 1000))


def readable(fd: int, timeout: float | None = 0) -> bool:
    return bool(poll({fd: select.POLLIN}, timeout))


def unread_bytes(pipe: int) -> int:
    fionread = 0x541B
    return memoryview(fcntl.ioctl(pipe, fionread, bytes(4))).cast("i")[0]


def resize_pipe(pipe: int, size: int) -> None:
    try:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, size)
    except OSError:
        return  # Over the user's quota: slower, but still right.


class Flag:
    """An event that `poll` can wait for. Threads share it, so it closes when the last lets go."""

    fd = -1

    def __init__(self) -> None:
        self.fd, self._writer = forking.private_pipe(os.O_NONBLOCK)
        self.is_set = False

    def set(self) -> None:
        self.is_set = True
        try:
            os.write(self._writer, b".")
        except BlockingIOError:
            return

    def clear(self) -> None:
        self.is_set = False
        try:
            os.read(self.fd, 65536)
        except BlockingIOError:
            return

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.fd >= 0:
            close(self.fd)
            close(self._writer)


def with_our_signal_mask(callback: Callable[Arguments, object]) -> Callable[Arguments, None]:
    """A caller's function, fit to be called in a `Task`: programs that it starts inherit a mask."""
    ours = signal.pthread_sigmask(signal.SIG_BLOCK, ())

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        blocked = signal.pthread_sigmask(signal.SIG_SETMASK, ours)
        try:
            callback(*args, **kwargs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    return call


class Task:
    """A function on a thread of its own, which keeps no process from exiting."""

    def __init__(self, work: Callable[[], None], on_done: Callable[[], None] | None = None) -> None:
        self.error: BaseException | None = None
        self.done = False
        self._running = Lock()
        self._running.acquire()
        start_new_thread(self._run, (work, on_done))

    def _run(self, work: Callable[[], None], on_done: Callable[[], None] | None) -> None:
        # A write to a closed pipe must fail here even in a caller that lets SIGPIPE kill it.
        signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
        try:
            work()
        except BaseException as error:
            self.error = error
        del work
        self.done = True
        if on_done:
            on_done()
        del on_done
        self._running.release()

    def join(self, timeout: float = -1) -> None:
        if self._running.acquire(timeout=timeout):
            self._running.release()


class ExitStack:
    """`contextlib`'s, without its import time. In a forked child it does nothing."""

    def __init__(self) -> None:
        self._callbacks: list[Callable[[], object]] = []
        self._owner = os.getpid()
        self.failed = False

    def callback(self, function: Callable[[], object]) -> None:
        self._callbacks.append(function)

    def close(self, *, failed: bool = False) -> None:
        self.failed |= failed
        if self._callbacks and os.getpid() == self._owner:
            try:
                self._callbacks.pop()()
            finally:
                self.close()
