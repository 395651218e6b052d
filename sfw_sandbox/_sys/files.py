"""Writing and removing the launcher's own files."""

from __future__ import annotations

import errno
import os

from .._wire.writing import write_all


def write_new(path: str, data: bytes, mode: int = 0o600, *, durable: bool = False) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(fd, data)
        if durable:
            os.fsync(fd)
    finally:
        os.close(fd)


def sync(path: str) -> None:
    """Make a file's content, or a directory's names, outlast a power cut."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def write_atomically(path: str, data: bytes, mode: int = 0o600, *, durable: bool = False) -> None:
    """Readers see the old content or the new, and a failure keeps the old."""
    temporary = os.path.join(os.path.dirname(path), f".sfw-{os.urandom(6).hex()}.tmp")
    try:
        write_new(temporary, data, mode, durable=durable)
        os.rename(temporary, path)
    except BaseException:
        if os.path.lexists(temporary):
            os.unlink(temporary)
        raise


_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Each level holds a descriptor, so what lies deeper is first moved up to the top.
_DEEPEST = 64


def remove(path: str) -> None:
    """Remove a file or a tree as far as can be, following no symlink and crossing no mount."""
    parent, name = os.path.split(path)
    try:
        fd = os.open(parent, _DIRECTORY)
    except OSError:
        return
    try:
        _remove_entry(fd, name, None, 0)
    finally:
        os.close(fd)


def _remove_entry(parent: int, name: str, top: tuple[int, list[str]] | None, depth: int) -> None:
    """`top` is the tree's own directory, with the names that are left to remove there."""
    try:
        if _remove_unless_filled(parent, name):
            return
        fd = _open_up(parent, name)
        try:
            if top and depth > _DEEPEST:
                moved = os.urandom(8).hex()
                os.rename(name, moved, src_dir_fd=parent, dst_dir_fd=top[0])
                top[1].append(moved)
                return
            children = os.listdir(fd)
            while children:
                _remove_entry(fd, children.pop(), top or (fd, children), depth + 1)
        finally:
            os.close(fd)
        os.rmdir(name, dir_fd=parent)
    except OSError:
        return


def _open_up(parent: int, name: str) -> int:
    """Go's module cache, for one, is made of read-only directories."""
    place = os.open(name, os.O_PATH | _DIRECTORY, dir_fd=parent)
    try:
        if os.fstat(place).st_mode & 0o700 != 0o700:
            os.chmod(f"/proc/self/fd/{place}", 0o700)
        return os.open(".", _DIRECTORY, dir_fd=place)
    finally:
        os.close(place)


def _remove_unless_filled(parent: int, name: str) -> bool:
    """A mount point raises EBUSY here, before anything in it is looked at."""
    try:
        os.unlink(name, dir_fd=parent)
    except IsADirectoryError:
        try:
            os.rmdir(name, dir_fd=parent)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return False
            raise
    return True
