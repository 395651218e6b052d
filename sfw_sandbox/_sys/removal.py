"""The one way to remove a tree: by descriptor, following no symlink and crossing no mount."""

from __future__ import annotations

import errno
import os

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove(path: str) -> None:
    """Remove a file or a tree, as far as that can be done."""
    parent, name = os.path.split(path)
    try:
        fd = os.open(parent, _DIRECTORY)
    except OSError:
        return
    try:
        _remove_entry(fd, name)
    finally:
        os.close(fd)


def _remove_entry(parent: int, name: str) -> None:
    try:
        if _remove_unless_filled(parent, name):
            return
        fd = os.open(name, _DIRECTORY, dir_fd=parent)
        try:
            for child in os.listdir(fd):
                _remove_entry(fd, child)
        finally:
            os.close(fd)
        os.rmdir(name, dir_fd=parent)
    except (OSError, RecursionError):
        return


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
