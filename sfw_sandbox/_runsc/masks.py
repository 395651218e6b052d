"""The files and directories that a sandbox sees in place of hidden ones."""

from __future__ import annotations

import os
import stat

from .._plan.gitindex import Index
from .._plan.hiddengit import patterns
from .._plan.hiding import LARGEST_SETTINGS
from .._plan.shortcuts import without_credentials
from .._plan.view import EMPTY, EXCLUDE, REDACTED
from .._sys import files, host
from .._wire.writing import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._plan.view import Bind


def make(path: str, mask: Bind) -> None:
    if not mask.is_directory:
        files.write_new(path, b"")
        refresh(path, mask)
        return
    os.mkdir(path, 0o755)
    for name in mask.names:
        _make_stand_in(f"{path}/{name}", f"{mask.hides}/{name}")


def refresh(path: str, mask: Bind) -> None:
    """Bring a file up to date in place, since the mounts of it would stay with the old inode."""
    os.chmod(path, 0o600)
    fd = os.open(path, os.O_WRONLY)
    try:
        write_all(fd, content := _content(mask))
        os.ftruncate(fd, len(content))
        # Git looks at the mode, and make at the time. But an empty program would seem to succeed.
        status = os.stat(mask.hides)
        os.fchmod(fd, status.st_mode & (0o777 if mask.names else 0o666) | 0o400)
        os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    finally:
        os.close(fd)


def _content(mask: Bind) -> bytes:
    if mask.form == EMPTY:
        return b""
    if mask.form == REDACTED:
        content = host.read_bytes(mask.hides, LARGEST_SETTINGS + 1)
        name = mask.known_as or mask.hides
        return without_credentials(name, content) if len(content) <= LARGEST_SETTINGS else b""
    if mask.form == EXCLUDE:
        return host.read_bytes(mask.hides, LARGEST_SETTINGS) + os.fsencode(patterns(mask.names))
    return Index.read(os.path.dirname(mask.hides)).with_marks(mask.names)


def _make_stand_in(path: str, original: str) -> None:
    """Of the same type and mode as a tracked file. The names in an index are not trusted."""
    parent = os.path.dirname(path)
    if os.path.normpath(path) != path or os.path.realpath(parent) != parent:
        return
    try:
        mode = os.lstat(original).st_mode
        os.makedirs(parent, 0o755, exist_ok=True)
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(original), path)
        elif stat.S_ISDIR(mode):
            os.mkdir(path, 0o755)
        else:
            files.write_new(path, b"", mode & 0o777 | 0o400)
    except (FileNotFoundError, FileExistsError, NotADirectoryError):
        return  # Git on the host misses it too.


def forget_sizes(directory: str, names: Iterable[str]) -> None:
    """Rewrite an index that the command can write, under git's own lock, as `git status` may.

    Git takes a file of another size as changed, and would not even ask the filter.
    """
    lock, index = directory + "/index.lock", directory + "/index"
    try:
        status = os.lstat(index)
        fd = os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o666)
    except OSError:
        return
    try:
        write_all(fd, content := Index.read(directory).without_sizes(names))
        # By this time git tells which files may have changed just after it looked.
        os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
        if len(content) != status.st_size or not stat.S_ISREG(status.st_mode):
            raise OSError
        os.rename(lock, index)
    except OSError:
        os.unlink(lock)
    finally:
        os.close(fd)
