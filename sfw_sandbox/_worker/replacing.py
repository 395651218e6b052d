"""Writing a file as `>` would, except that a failure leaves its old content."""

import errno
import posix

from .._wire.signals import signal
from .._wire.unpacking import TEMPORARY_PREFIX
from .._wire.writing import write_all
from .mounts import FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_MOST_LINKS = 40


def write(path: bytes, chunks: "Iterable[bytes]", mode: int | None) -> None:
    """It runs in a task's own process, whose end closes the descriptors."""
    try:
        # The file's own rights decide, though a rename would ask only for the directory's.
        fd = posix.open(path, posix.O_WRONLY | posix.O_NONBLOCK)
    except FileNotFoundError:
        if path.endswith(b"/"):
            raise OSError(errno.EISDIR, "") from None
        _replace(_behind_links(path), chunks, mode)
        return
    status = posix.fstat(fd)
    if status.st_mode >> 12 != FILE:
        for chunk in chunks:
            write_all(fd, chunk)
    elif _is_replaceable(target := _behind_links(path), status):
        _replace(target, chunks, status.st_mode & 0o7777 if mode is None else mode)
        return
    else:
        _overwrite(fd, chunks, status.st_size)
    if mode is not None:
        posix.fchmod(fd, mode)


def _directory_of(path: bytes) -> bytes:
    return path.rpartition(b"/")[0] + b"/"


def _behind_links(path: bytes) -> bytes:
    for _ in range(_MOST_LINKS):
        try:
            target = posix.readlink(path)
        except OSError:
            break
        path = target if target.startswith(b"/") else _directory_of(path) + target
    return path


def _is_replaceable(path: bytes, status: posix.stat_result) -> bool:
    """Not if a new file would lose its other names or its owner, or cannot take its place."""
    if (status.st_nlink, status.st_uid, status.st_gid) != (1, posix.geteuid(), posix.getegid()):
        return False
    probe = _temporary_beside(path)
    try:
        # Like the rename, this fails for a mount point or in a read-only directory.
        posix.link(path, probe)
    except OSError:
        return False
    posix.unlink(probe)
    return True


def _temporary_beside(path: bytes) -> bytes:
    return _directory_of(path) + TEMPORARY_PREFIX + posix.urandom(6).hex().encode()


def _replace(path: bytes, chunks: "Iterable[bytes]", mode: int | None) -> None:
    temporary = _temporary_beside(path)
    flags = posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL
    fd = posix.open(temporary, flags, 0o666 if mode is None else 0o600)
    try:
        for chunk in chunks:
            write_all(fd, chunk)
        if mode is not None:
            posix.fchmod(fd, mode)
        posix.rename(temporary, path)
    except BaseException:
        posix.unlink(temporary)
        raise


def _overwrite(fd: int, chunks: "Iterable[bytes]", old_size: int) -> None:
    """All of the content comes first, and then the room for it, before an old byte goes."""
    content = bytearray()
    for chunk in chunks:
        content += chunk
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    # The last byte is always in the first step, which so meets any limit on a file's size.
    split = max(min(old_size, len(content) - 1), 0)
    try:
        posix.lseek(fd, split, 0)
        write_all(fd, memoryview(content)[split:])
    except OSError:
        posix.ftruncate(fd, old_size)
        raise
    posix.lseek(fd, 0, 0)
    write_all(fd, memoryview(content)[:split])
    posix.ftruncate(fd, len(content))
