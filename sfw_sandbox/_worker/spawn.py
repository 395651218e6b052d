"""Starting a job's first process."""

import errno
import posix
import sys

from .._wire import libc
from .._wire.signals import signal
from . import identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn, TypeVar

    from .._wire.shapes import Order
    from .accounts import Account

    Started = TypeVar("Started")

_RLIMIT_STACK = 3
# Python ignores these at start-up, and an ignored signal stays ignored across exec.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# Naming all of them saves the C library from asking about each one first.
_ALL_SIGNALS = (*range(1, 32), *range(35, 65))


class Program:
    def __init__(self, order: "Order", streams: dict[int, int], account: "Account | None") -> None:
        """`streams` maps the job's descriptor numbers to the worker's."""
        self._argv = order["argv"]
        self._env = ({b"HOME": account.home} if account else {}) | order["env"]
        self._account = account
        self._streams = streams

    def spawn(self) -> int:
        """Start the command the quick way: under gVisor a fork takes three times as long."""
        actions = [(posix.POSIX_SPAWN_DUP2, fd, number) for number, fd in self._streams.items()]

        def start(path: bytes, argv: list[bytes]) -> int:
            return posix.posix_spawn(
                path,
                argv,
                self._env,
                file_actions=actions,
                setpgroup=0,
                setsigmask=(),
                setsigdef=_ALL_SIGNALS,
            )

        if self._account:
            self._account.take_groups()
        # The child inherits the real user, so the worker must wear it for this moment.
        identity.become_job_user()
        try:
            return self._search(start)
        finally:
            identity.become_worker()

    def fork(self, prepare: "Callable[[], None]", rlimits: dict[int, int]) -> int:
        """Start the command after steps that only the child itself can take."""
        failure, report = posix.pipe()
        in_the_way = []
        while report in self._streams:
            in_the_way.append(report)
            report = posix.dup(report)

        def child() -> int:
            try:
                prepare()
                for number, fd in self._streams.items():
                    posix.dup2(fd, number)
                for ignored in _IGNORED_BY_PYTHON:
                    signal.signal(ignored, signal.SIG_DFL)
                if self._account:
                    self._account.take_for_program()
                else:
                    identity.become_job_user()
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                for resource, value in rlimits.items():
                    libc.call("setrlimit", resource, value.to_bytes(8, sys.byteorder) * 2)
                self._search(lambda path, argv: posix.execve(path, argv, self._env))
            except OSError as error:
                posix.write(report, bytes([error.errno or errno.EIO]))
            return 127

        try:
            try:
                pid = fork(child)
            finally:
                for fd in (report, *in_the_way):
                    posix.close(fd)
            if code := posix.read(failure, 1):
                raise OSError(code[0], "exec failed")
            return pid
        finally:
            posix.close(failure)

    def _search(self, start: "Callable[[bytes, list[bytes]], Started]") -> "Started":
        """Find the program as `execvp` does, on the job's own PATH."""
        name = self._argv[0]
        if b"/" in name:
            candidates = [name]
        else:
            directories = self._env.get(b"PATH", b"/usr/bin:/bin").split(b":") if name else []
            candidates = [(directory or b".") + b"/" + name for directory in directories]
        failure = errno.ENOENT
        for path in candidates:
            if not posix.access(path, posix.F_OK):
                continue
            try:
                return start(path, self._argv)
            except OSError as error:
                if error.errno == errno.ENOEXEC and _is_text(path):
                    return start(b"/bin/sh", [b"sh", path, *self._argv[1:]])
                if error.errno not in (errno.EACCES, errno.ENOENT):
                    raise
                failure = error.errno
        raise OSError(failure, "exec failed")


def set_stack_size(size: int) -> None:
    """For the programs started from now on. The worker's own stack was fixed when it started."""
    no_hard_limit = b"\xff" * 8
    libc.call("setrlimit", _RLIMIT_STACK, size.to_bytes(8, sys.byteorder) + no_hard_limit)


def _is_text(path: bytes) -> bool:
    fd = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
    try:
        return b"\0" not in posix.read(fd, 128)
    finally:
        posix.close(fd)


def fork(child: "Callable[[], int]") -> int:
    """Run `child` in a new process, which exits with its result and never returns to the loop."""
    return posix.fork() or _finish(child)


def _finish(child: "Callable[[], int]") -> "NoReturn":
    code = 1
    try:
        signal.set_wakeup_fd(-1)
        code = child()
    finally:
        posix._exit(code)


def keep_only(*descriptors: int) -> None:
    """In a forked child that will not exec: let go of the other jobs' descriptors."""
    for name in posix.listdir("/proc/self/fd"):
        if int(name) not in descriptors:
            posix.closerange(int(name), int(name) + 1)
