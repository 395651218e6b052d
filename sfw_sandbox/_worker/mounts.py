"""The parts of the file system that only the worker can set up."""

import posix

from .._wire import layout, libc
from .._wire.writing import make_directories

_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_BIND = 1, 2, 4, 4096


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


def overlay(directory: bytes, keep: list[bytes]) -> int:
    """Make `directory` copy-on-write, except the mounts in `keep`, and open the upper layer."""
    base = layout.UPPER_LAYER.encode()
    upper, work = base + b"/upper", base + b"/work"
    make_directories(upper)
    make_directories(work)
    posix.chmod(upper, posix.stat(directory).st_mode & 0o777 | 0o700)
    kept = {path: posix.open(path, posix.O_PATH) for path in keep}
    # Named by descriptor, since a comma or a colon in a path would split the options.
    lower = posix.open(directory, posix.O_PATH)
    options = b"lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s" % (lower, upper, work)
    libc.call("mount", b"overlay", directory, b"overlay", _MS_NOSUID | _MS_NODEV, options)
    posix.close(lower)
    for path, fd in kept.items():
        bind(b"/proc/self/fd/%d" % fd, path)
        posix.close(fd)
    layer = posix.open(upper, posix.O_RDONLY | posix.O_DIRECTORY)
    # Covered, so that a job that clears /tmp does not clear its own changes.
    libc.call("mount", b"tmpfs", base, b"tmpfs", _MS_RDONLY, None)
    return layer
