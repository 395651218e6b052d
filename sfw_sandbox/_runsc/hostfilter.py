"""Filters on runsc itself, for the modes that the worker's own filter must let through.

One lets runsc give the setgid bit to the host's directories, and never to its files. The other
keeps an image's root from making set-id files there.
"""

import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable
from contextlib import suppress

from .._sys import forking, system
from .._wire import libc
from . import seccomp

_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
# Of `struct seccomp_notif`: its id, the calling thread, and the call's first argument.
_QUESTION = struct.Struct("=QI20xQ40x")
_ANSWER = struct.Struct("=QqiI")


class HostFilter:
    def __init__(self) -> None:
        self._closing = system.Flag()
        self._listener: int | None = None
        self._answering: system.Task | None = None

    def guard(self, start: Callable[[], None], *, judges_setgid: bool, has_root: bool) -> bool:
        """Call `start` on a thread whose children all inherit the filters.

        Returns whether setgid modes are judged, which the kernel or an outer sandbox may not allow.
        """

        def filter_and_start() -> None:
            if judges_setgid:
                with suppress(OSError), forking.lock:
                    listener = _filter(seccomp.program_that_asks(), seccomp.NEW_LISTENER)
                    self._listener = forking.keep_private(listener)
            if has_root:
                _filter(seccomp.program_against_root(allows_setgid=self._listener is not None), 0)
            start()

        starting = system.Task(filter_and_start)
        starting.join()
        if starting.error:
            raise starting.error
        if self._listener is not None:
            self._answering = system.Task(self._answer_all)
        return self._listener is not None

    def _answer_all(self) -> None:
        assert self._listener is not None
        waited = dict.fromkeys((self._listener, self._closing.fd), select.POLLIN)
        while system.poll(waited, None) == {self._listener: select.POLLIN}:
            with suppress(FileNotFoundError):  # The caller was interrupted, or has died.
                _answer(self._listener)

    def close(self) -> None:
        self._closing.set()
        if self._answering:
            self._answering.join(1)
        listener, self._listener = self._listener, None
        if listener is not None:
            forking.close_private(listener)


def _filter(program: bytes, flags: int) -> int:
    """Put it on this thread."""
    instructions = bytearray(program)
    pointer = struct.pack("HP", len(program) // 8, libc.address(instructions))
    libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    return libc.call("syscall", seccomp.call_number(), _SET_MODE_FILTER, flags, pointer)


def _answer(listener: int) -> None:
    """gVisor holds the descriptor for the length of its call, so a job cannot swap it."""
    question = bytearray(_QUESTION.size)
    fcntl.ioctl(listener, _RECEIVE, question)
    number, thread, fd = _QUESTION.unpack(question)
    if os.path.isdir(f"/proc/{thread}/fd/{fd}"):
        with suppress(OSError):  # Linux before 5.5 can only refuse.
            fcntl.ioctl(listener, _SEND, _ANSWER.pack(number, 0, 0, _CONTINUE))
            return
    fcntl.ioctl(listener, _SEND, _ANSWER.pack(number, 0, -errno.EPERM, 0))
