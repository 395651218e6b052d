"""Writing a kept change set into the copy-on-write directories, before any job runs.

No symlink is followed. A directory is never removed with its content, since whatever the set does
not list there is new on the host.
"""

import errno
import posix

from .._wire import entries
from .._wire.entries import Entry
from .._wire.sparse import write_sparsely
from .._wire.unpacking import Tree

_DIRECTORY = 0o04
_UMASK = 0o022


class Restorer:
    """`directories` maps the first name of a path, or else the empty name, to a directory."""

    def __init__(self, directories: dict[bytes, bytes]) -> None:
        self._trees = {
            top: Tree(posix.open(path, posix.O_PATH)) for top, path in directories.items()
        }
        self._parent: tuple[bytes, int] | None = None

    def restore(self, reader: entries.Reader) -> None:
        posix.umask(_UMASK)
        for entry in reader:
            try:
                if entry.kind == entries.REMOVED:
                    self._remove(entry.name)
                elif entry.kind == entries.UNREAD:
                    self._set_time(entry)
                else:
                    self._put(entry, reader)
            except OSError as error:
                raise OSError(error.errno, "", entry.name) from None

    def _locate(self, name: bytes, *, create: bool) -> tuple[int, bytes]:
        """Neighbours come one after another, so the last directory is kept."""
        top, _, below = name.partition(b"/")
        if top not in self._trees:
            top, below = b"", name
        parent, _, leaf = name.rpartition(b"/")
        if not below:
            self._parent = None
            return self._trees[top].locate(b".")
        if not self._parent or self._parent[0] != parent:
            self._parent = None
            self._parent = parent, self._trees[top].locate(below, create=create)[0]
        return self._parent[1], leaf

    def _remove(self, name: bytes) -> None:
        try:
            _clear(*self._locate(name, create=False))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY):
                raise

    def _set_time(self, entry: Entry) -> None:
        try:
            directory, leaf = self._locate(entry.name, create=False)
            times = (entry.time, entry.time)
            posix.utime(leaf, ns=times, dir_fd=directory, follow_symlinks=False)
        except OSError as error:
            if error.errno == errno.ENOSPC:  # Otherwise it is hidden now, or not ours to set.
                raise

    def _put(self, entry: Entry, reader: entries.Reader) -> None:
        if entry.kind == entries.HARD_LINK:
            self._link(entry.name, reader.link_target())
            return
        directory, leaf = self._locate(entry.name, create=True)
        target = reader.link_target() if entry.kind == entries.LINK else b""
        try:
            _make(directory, leaf, entry, target, reader)
        except FileExistsError:
            is_directory = posix.lstat(leaf, dir_fd=directory).st_mode >> 12 == _DIRECTORY
            if not (is_directory and entry.kind == entries.DIRECTORY):
                _clear(directory, leaf)
                _make(directory, leaf, entry, target, reader)
        if entry.kind == entries.DIRECTORY:
            posix.chmod(leaf, entry.mode, dir_fd=directory)

    def _link(self, name: bytes, first: bytes) -> None:
        held, existing = self._locate(first, create=False)
        source = posix.dup(held)
        self._remove(name)
        directory, leaf = self._locate(name, create=True)
        posix.link(existing, leaf, src_dir_fd=source, dst_dir_fd=directory, follow_symlinks=False)
        posix.close(source)


def _clear(directory: int, leaf: bytes) -> None:
    if posix.lstat(leaf, dir_fd=directory).st_mode >> 12 == _DIRECTORY:
        posix.rmdir(leaf, dir_fd=directory)
    else:
        posix.unlink(leaf, dir_fd=directory)


def _make(directory: int, leaf: bytes, entry: Entry, target: bytes, reader: entries.Reader) -> None:
    if entry.kind == entries.DIRECTORY:
        posix.mkdir(leaf, entry.mode, dir_fd=directory)
    elif entry.kind == entries.LINK:
        posix.symlink(target, leaf, dir_fd=directory)
    else:
        flags = posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL
        fd = posix.open(leaf, flags, entry.mode, dir_fd=directory)
        try:
            write_sparsely(fd, reader.chunks())
            if entry.mode & _UMASK:
                posix.fchmod(fd, entry.mode)
            posix.utime(fd, ns=(entry.time, entry.time))
        finally:
            posix.close(fd)
