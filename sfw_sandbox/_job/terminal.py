"""The caller's terminal while a job uses it."""

import fcntl
import os
import stat
import termios
import time
from threading import RLock
from typing import Any

from . import inputs

_IFLAG, _OFLAG, _LFLAG, _KEYS = 0, 1, 3, 6


def in_foreground(fd: int) -> bool:
    try:
        return os.tcgetpgrp(fd) == os.getpgrp()
    except OSError:
        return True  # Not our controlling terminal, so job control does not apply.


def typed_lines(fd: int) -> inputs.Input:
    """A terminal as plain input, for a job whose output is redirected."""
    in_pipeline = stat.S_ISFIFO(os.fstat(1).st_mode)
    cooked = termios.ICANON | termios.ECHO

    def may_read() -> bool:
        # In `run -- cmd | less`, or `| sudo tee`, the keys are meant for the other program.
        try:
            claimed = in_pipeline and termios.tcgetattr(fd)[_LFLAG] & cooked != cooked
        except termios.error:
            claimed = False
        return in_foreground(fd) and not claimed

    return inputs.Device(fd, may_read)


class Terminal(inputs.Device):
    """Passes every key to the job's own pty. It is raw only while the run is in the foreground."""

    def __init__(self, fd: int) -> None:
        super().__init__(fd, self._take)
        self._lock = RLock()
        self._saved: list[Any] | None = None
        self._suspend_key = termios.tcgetattr(fd)[_KEYS][termios.VSUSP]
        self._suspend_typed = float("-inf")
        self._paused = False

    def terminal(self) -> tuple[bytes, bytes]:
        """The settings and size for the pty inside, as the kernel's own structures."""
        settings = bytearray(fcntl.ioctl(self._fd, termios.TCGETS, bytes(36)))
        if not in_foreground(self._fd):
            # These are the settings of the shell's line editor, not those that a job would get.
            flags = memoryview(settings)[:16].cast("I")
            flags[_IFLAG] |= termios.ICRNL
            flags[_LFLAG] |= termios.ICANON | termios.ECHO | termios.ISIG
        return bytes(settings), self.size()

    def size(self) -> bytes:
        return fcntl.ioctl(self._fd, termios.TIOCGWINSZ, bytes(8))

    def open(self) -> int:
        self._take()
        return super().open()

    def _take(self) -> bool:
        with self._lock:
            if self._paused or not in_foreground(self._fd):
                return False
            if self._saved is None:
                self._make_raw()
            return True

    def _make_raw(self) -> None:
        try:
            self._saved = termios.tcgetattr(self._fd)
            raw = termios.tcgetattr(self._fd)
            raw[_IFLAG] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
            raw[_IFLAG] &= ~(termios.ISTRIP | termios.BRKINT)
            raw[_OFLAG] &= ~termios.OPOST
            raw[_LFLAG] &= ~(termios.ICANON | termios.ECHO | termios.ISIG | termios.IEXTEN)
            raw[_KEYS][termios.VMIN], raw[_KEYS][termios.VTIME] = 1, 0
            termios.tcsetattr(self._fd, termios.TCSANOW, raw)
        except termios.error:
            return  # Hung up.

    def _put(self, data: bytes) -> int:
        if self._suspend_key in data:
            self._suspend_typed = time.monotonic()
        return super()._put(data)

    def user_asked_to_suspend(self) -> bool:
        """A job that stops itself unasked must not be able to stop its own watchdog."""
        asked = time.monotonic() - self._suspend_typed < 5
        self._suspend_typed = float("-inf")
        return asked

    def restore(self) -> None:
        with self._lock:
            self._paused = True
            saved, self._saved = self._saved, None
            try:
                if saved and in_foreground(self._fd):
                    termios.tcsetattr(self._fd, termios.TCSANOW, saved)
            except termios.error:
                return  # Hung up.

    def resume(self) -> None:
        self._paused = False
        self._take()

    def close(self) -> None:
        self.restore()
        super().close()
