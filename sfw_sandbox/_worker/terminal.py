"""A job's terminal: a pty inside the sandbox, plus what gVisor's own line discipline lacks.

In runsc 20240729 a resize sends no SIGWINCH, `/dev/tty` does not open, Ctrl-U does nothing, and
Ctrl-C both signals in raw mode and stays in the input. The worker does these things itself.
"""

import posix
import sys

from .._wire import libc
from .._wire.signals import signal
from . import mounts, spawn
from .loop import Loop
from .relay import Relay

_TCGETS, _TCSETS, _TIOCSWINSZ, _TIOCGPTN, _TIOCSPTLCK = (
    0x5401,
    0x5402,
    0x5414,
    0x80045430,
    0x40045431,
)
# Offsets and bits in the kernel's `struct termios`.
_SIZE, _LOCAL_FLAGS, _VINTR, _VQUIT, _VERASE, _VKILL, _VSUSP = 36, 12, 17, 18, 19, 20, 27
_ISIG, _ICANON, _ECHO = 1, 2, 8
_SIGNAL_KEYS = {_VINTR: signal.SIGINT, _VQUIT: signal.SIGQUIT, _VSUSP: signal.SIGTSTP}
_NO_KEY = 0xFF  # Never part of UTF-8.
_LONGEST_LINE = 4096


class Terminal:
    def __init__(self, loop: Loop, settings: bytes, size: bytes, is_only_job: bool) -> None:
        self._loop = loop
        self._is_only_job = is_only_job
        self._keys: _Keys | None = None
        self.master = posix.open("/dev/ptmx", posix.O_RDWR | posix.O_NOCTTY)
        number = bytearray(4)
        libc.call("ioctl", self.master, _TIOCSPTLCK, number)
        libc.call("ioctl", self.master, _TIOCGPTN, number)
        self.path = f"/dev/pts/{int.from_bytes(number, sys.byteorder)}"
        self.replica = posix.open(self.path, posix.O_RDWR | posix.O_NOCTTY)
        libc.call("ioctl", self.master, _TCSETS, settings)
        libc.call("ioctl", self.master, _TIOCSWINSZ, size)
        self._requests, self._signaller = posix.pipe()
        posix.set_blocking(self._signaller, False)

    def attach(self) -> None:
        """In the job's first process: make this the terminal of a new session."""
        posix.setsid()
        posix.close(posix.open(self.path, posix.O_RDWR))
        posix.waitpid(spawn.fork(self._leave_signaller), 0)
        try:
            posix.close(posix.open("/dev/tty", posix.O_RDWR))
        except OSError:
            self._replace_dev_tty()

    def _leave_signaller(self) -> int:
        """Forked twice, so that the job does not find a child that it never started."""
        spawn.fork(self._signal_foreground_on_request)
        return 0

    def _replace_dev_tty(self) -> None:
        if self._is_only_job:
            posix.unlink("/dev/tty")
            posix.symlink(self.path, "/dev/tty")
        else:
            mounts.take_namespace()
            mounts.bind(self.path.encode(), b"/dev/tty")

    def _signal_foreground_on_request(self) -> int:
        """A process of its own: only a member of the session can ask who is in the foreground."""
        spawn.keep_only(self._requests, self.replica)
        posix.setpgid(0, 0)
        while request := posix.read(self._requests, 1):
            try:
                posix.killpg(posix.tcgetpgrp(self.replica), request[0])
            except OSError:
                continue
        return 0

    def connect(self, keyboard: int) -> None:
        posix.close(self._requests)
        self._requests = -1
        self._keys = _Keys(self._loop, keyboard, self)

    def signal_foreground(self, number: int) -> None:
        try:
            posix.write(self._signaller, bytes([number]))
        except OSError:
            return

    def resize(self, size: bytes) -> None:
        libc.call("ioctl", self.master, _TIOCSWINSZ, size)

    def close(self) -> None:
        if self._keys:
            self._keys.end()
        for fd in (self._requests, self._signaller, self.master, self.replica):
            if fd >= 0:
                self._loop.close(fd)


class _Keys(Relay):
    """Carries keys from the host to the pty."""

    def __init__(self, loop: Loop, keyboard: int, terminal: Terminal) -> None:
        super().__init__(loop, keyboard, terminal.master, lambda: loop.close(keyboard))
        self._terminal = terminal

    def _deliver(self, data: memoryview) -> None:
        settings = self._settings()
        flags = settings[_LOCAL_FLAGS]
        keys = bytes(data)
        if flags & _ISIG:
            keys = self._take_signal_keys(keys, settings)
        if flags & _ICANON and settings[_VKILL]:
            keys = _expand_line_kills(keys, settings)
        if not any(settings[key] in keys for key in _SIGNAL_KEYS):
            super()._deliver(memoryview(keys))
            return
        # These keys are data now, so the pty must not know them while they pass.
        self._swap_signal_keys(settings, bytes([_NO_KEY]) * _SIZE)
        super()._deliver(memoryview(keys))
        self._swap_signal_keys(bytes([_NO_KEY]) * _SIZE, settings)

    def _take_signal_keys(self, keys: bytes, settings: bytes) -> bytes:
        for offset, number in _SIGNAL_KEYS.items():
            key = settings[offset]
            if key and key in keys:
                # As on Linux, the key discards the line that was being typed.
                keys = keys.rpartition(bytes([key]))[2]
                if settings[_LOCAL_FLAGS] & _ICANON:
                    self._erase_line_silently(settings)
                if settings[_LOCAL_FLAGS] & _ECHO:
                    self._echo(b"^" + bytes([key ^ 0x40]))
                self._terminal.signal_foreground(number)
        return keys

    def _erase_line_silently(self, settings: bytes) -> None:
        silent = bytearray(settings)
        silent[_LOCAL_FLAGS] &= ~_ECHO
        libc.call("ioctl", self._sink, _TCSETS, silent)
        self._write(memoryview(bytes([settings[_VERASE]]) * _LONGEST_LINE))
        libc.call("ioctl", self._sink, _TCSETS, settings)

    def _echo(self, text: bytes) -> None:
        """Through a fresh opening, since the job's own must stay blocking."""
        flags = posix.O_WRONLY | posix.O_NOCTTY | posix.O_NONBLOCK
        try:
            with open(posix.open(self._terminal.path, flags), "wb", 0) as screen:
                screen.write(text)
        except OSError:
            return

    def _settings(self) -> bytes:
        settings = bytearray(_SIZE)
        libc.call("ioctl", self._sink, _TCGETS, settings)
        return bytes(settings)

    def _swap_signal_keys(self, old: bytes, new: bytes) -> None:
        """Read afresh, to keep whatever the job changed in the meantime."""
        settings = bytearray(self._settings())
        for key in _SIGNAL_KEYS:
            if settings[key] == old[key]:
                settings[key] = new[key]
        libc.call("ioctl", self._sink, _TCSETS, settings)


def _expand_line_kills(keys: bytes, settings: bytes) -> bytes:
    """Erase the line key by key. The count is bounded: each kill grows to a whole line."""
    return keys.replace(bytes([settings[_VKILL]]), bytes([settings[_VERASE]]) * _LONGEST_LINE, 16)
