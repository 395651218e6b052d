"""A file as input that the job can measure, seek and map, but in no way change.

A read-only descriptor is not enough, since it still allows `fchmod`. So the job gets a sealed copy,
or for a large file one that was opened through a read-only mount. What the caller has read already
is not the job's input, so the copy holds only the rest.
"""

import fcntl
import os
import stat
from contextlib import ExitStack, suppress

from .._config.units import MIB
from .._runsc.command import MOUNT, unshare_words
from .._sys import forking, system

# About here, a copy begins to take longer than a mount.
_QUICK_COPY = 16 * MIB
# A copy takes memory that no limit counts.
_LARGEST_COPY = 256 * MIB
# Portable Python builds, such as conda's, have no names for seals.
_F_ADD_SEALS = 1033
_SEALS = 0b1111  # Against more seals, shrinking, growing and writing.
_MOUNT_AND_WAIT = f'{MOUNT} -n --bind -o ro,nosuid,nodev,noexec "$0" "$0" && echo >&3 && read _'


def reopen(fd: int, start: int) -> int | None:
    """The file from `start` on, or None if neither way is open."""
    status = os.fstat(fd)
    # Files in /proc claim to be empty.
    if not stat.S_ISREG(status.st_mode) or not _is_readable_to_its_size(fd, status.st_size):
        return None
    protected = _mounted_read_only(fd) if status.st_size > _QUICK_COPY and not start else None
    if protected is None and status.st_size - start <= _LARGEST_COPY:
        with suppress(OSError):
            protected = _sealed_copy(fd, start, status)
    return protected


def _is_readable_to_its_size(fd: int, size: int) -> bool:
    try:
        return bool(os.pread(fd, 1, max(size - 1, 0))) == bool(size)
    except OSError:
        return False


def _sealed_copy(fd: int, start: int, status: os.stat_result) -> int:
    with open(system.memory_file("input"), "wb", 0) as copy:
        done = min(start, status.st_size)
        while sent := os.sendfile(copy.fileno(), fd, done, status.st_size - done):
            done += sent
        os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fchmod(copy.fileno(), 0o444)
        fcntl.fcntl(copy, _F_ADD_SEALS, _SEALS)
        return os.open(f"/proc/self/fd/{copy.fileno()}", os.O_RDONLY)


def _mounted_read_only(fd: int) -> int | None:
    """A helper mounts it in a namespace of its own. The descriptor outlasts them both."""
    path, unshare = os.readlink(f"/proc/self/fd/{fd}"), unshare_words()
    if not unshare:
        return None
    with suppress(OSError), ExitStack() as stack:
        (waiting, release), (mounted, tell) = forking.private_pipe(), forking.private_pipe()
        stack.callback(os.close, mounted)
        try:
            command = [*unshare, "/bin/sh", "-c", _MOUNT_AND_WAIT, path]
            pid = system.spawn(command, {}, waiting, os.devnull, tell)
            stack.callback(system.reap, pid)
        finally:
            os.close(waiting)
            os.close(tell)
            stack.callback(os.close, release)
        if os.read(mounted, 1):
            found = os.open(f"/proc/{pid}/root{path}", os.O_PATH)
            stack.callback(os.close, found)
            if os.path.sameopenfile(found, fd) and os.fstatvfs(found).f_flag & os.ST_RDONLY:
                return os.open(f"/proc/self/fd/{found}", os.O_RDONLY)
    return None
