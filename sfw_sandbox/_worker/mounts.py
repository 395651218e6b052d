"""The parts of the file system that only the worker can set up."""

import errno
import posix

from .._wire import layout, libc
from .._wire.writing import make_directories

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._wire.shapes import Setup

_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_BIND, _MS_REC = 1, 2, 4, 4096, 16384
_CLONE_NEWNS, _MNT_DETACH = 0x20000, 2
# The types in a mode.
FIFO, DEVICE, DIRECTORY, FILE, LINK = 0o01, 0o02, 0o04, 0o10, 0o12
_LARGEST_COPY = 32 << 20


def bind(source: bytes, destination: bytes) -> None:
    libc.call("mount", source, destination, None, _MS_BIND, None)


def bind_all(source: bytes, destination: bytes) -> None:
    """With every mount below it, and so with its guards."""
    libc.call("mount", source, destination, None, _MS_BIND | _MS_REC, None)


def detach(place: bytes) -> None:
    libc.call("umount2", place, _MNT_DETACH)


def scratch(place: bytes, size: int) -> None:
    options = b"mode=700,size=%d" % size
    libc.call("mount", b"tmpfs", place, b"tmpfs", _MS_NOSUID | _MS_NODEV, options)


def cover(place: bytes) -> None:
    """With an empty directory that cannot be written."""
    libc.call("mount", b"tmpfs", place, b"tmpfs", _MS_RDONLY, None)


def overlay(lower: int, upper: bytes, place: bytes, *, allows_suid: bool = False) -> str:
    """Make `upper` and mount it over `lower`. Returns the attribute that marks a new directory."""
    posix.mkdir(upper)
    posix.mkdir(work := upper + b"-work")
    posix.chmod(upper, posix.stat(lower).st_mode & 0o777 | 0o700)
    # Named by descriptor, since a comma or a colon in a path would split the options.
    options = b"lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s" % (lower, upper, work)
    mount = (b"overlay", place, b"overlay", _MS_NODEV | (0 if allows_suid else _MS_NOSUID))
    try:
        # Builds that know this option hide `trusted` attributes from a user namespace.
        libc.call("mount", *mount, options + b",userxattr")
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        libc.call("mount", *mount, options)
        return "trusted.overlay.opaque"
    return "user.overlay.opaque"


def take_namespace() -> None:
    """Only in a mount namespace of its own may the worker mount from the jobs' user namespace."""
    libc.call("unshare", _CLONE_NEWNS)


def pin(path: bytes) -> None:
    """Make a file a mount point, which no job can remove or replace."""
    try:
        fd = posix.open(path, posix.O_PATH | posix.O_NOFOLLOW)
    except OSError:
        return  # The host has removed it.
    try:
        # A job may have redirected the path, and a bind of a directory would shed the guards in it.
        if posix.fstat(fd).st_mode >> 12 == FILE:
            bind(b"/proc/self/fd/%d" % fd, b"/proc/self/fd/%d" % fd)
    except OSError:
        return
    finally:
        posix.close(fd)


def cover_link(link: bytes, file: str) -> None:
    """Mount a file on a symlink itself, which only a descriptor can name."""
    fd = posix.open(link, posix.O_PATH | posix.O_NOFOLLOW)
    bind(file.encode(), b"/proc/self/fd/%d" % fd)
    posix.close(fd)


def fill_scratch(setup: "Setup") -> None:
    """Make the links and files that belong in the empty `/tmp` and home."""
    for path, target in setup["links"].items():
        try:
            make_directories(path.rpartition(b"/")[0])
            posix.symlink(target, path)
        except OSError:
            if not path.startswith(
                setup["home"]["path"] + b"/"
            ):  # A kept home may have it already.
                raise
    for path, source in setup["copies"].items():
        try:
            _copy(source, path)
        except OSError:
            continue  # The tool starts afresh, as it would without that file.
    for path, text in setup["home_files"].items():
        try:
            _renew(path, text)
        except OSError:
            continue
    for directory in setup["closed"]:
        posix.chmod(directory, 0o555)


def _renew(path: bytes, text: bytes) -> None:
    """Without a text, an earlier file of ours only goes."""
    mark = layout.OUR_MARK.encode()
    if posix.access(path, posix.F_OK):
        with open(posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK), "rb") as file:
            if file.read(len(mark)) != mark:
                return
        posix.unlink(path)
    if text:
        make_directories(path.rpartition(b"/")[0])
        with open(path, "xb") as new:
            new.write(mark + text)


def _copy(source: bytes, path: bytes) -> None:
    with open(posix.open(source, posix.O_RDONLY | posix.O_NONBLOCK), "rb") as original:
        content = original.read(_LARGEST_COPY)
    if content and len(content) < _LARGEST_COPY:
        with open(path, "xb") as copy:
            copy.write(content)
