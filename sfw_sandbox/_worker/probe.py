"""For a runsc of unknown quality: trying the things that old builds get wrong."""

import posix

from .._wire import libc

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_NO_AUTOMOUNT = -100, 0x100, 0x800
_STATX = {"x86_64": 332, "aarch64": 291}


def probe() -> None:
    try:
        # The call that `ls -l` makes.
        flags = _AT_SYMLINK_NOFOLLOW | _AT_NO_AUTOMOUNT
        statx = _STATX[posix.uname().machine]
        libc.call("syscall", statx, _AT_FDCWD, b"/", flags, 0x7FF, bytearray(256))
        posix.close(posix.open("/dev/ptmx", posix.O_RDWR | posix.O_NOCTTY))
    except OSError as error:
        raise SystemExit(f"probe: {error}") from None
