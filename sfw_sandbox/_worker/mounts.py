"""The parts of the file system that only the worker can set up."""

import posix

from .._wire import layout, libc
from .._wire.writing import make_directories

_MS_BIND = 4096


def bind(source: bytes, destination: bytes) -> None:
    libc.call("mount", source, destination, None, _MS_BIND, None)


def cover_link(link: bytes, file: str) -> None:
    """Mount a file on a symlink itself, which only a descriptor can name."""
    fd = posix.open(link, posix.O_PATH | posix.O_NOFOLLOW)
    bind(file.encode(), b"/proc/self/fd/%d" % fd)
    posix.close(fd)


def fill_scratch(links: dict[bytes, bytes]) -> None:
    """Make the home directory, and those links of the host that fall on the empty `/tmp`."""
    make_directories(layout.HOME.encode())
    for path, target in links.items():
        make_directories(path.rpartition(b"/")[0])
        posix.symlink(target, path)
