"""Restoring the new directories of a kept change set, which hold most of a large one."""

import posix

from .._wire.sparse import write_sparsely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .layer import Layer

_NEW = posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL
_MOST_OPEN = 100


class Planting:
    def __init__(self, layer: "Layer") -> None:
        self._layer = layer
        self._open: list[int] = []
        self._umask = posix.umask(0)
        posix.umask(self._umask)

    def plant(self, name: bytes, mode: int, files: list[tuple[bytes, int, int, bytes]]) -> None:
        """Make a directory of small files, where the host has none and no job has run yet.

        Straight into the upper layer, and with few system calls, since those take the time.
        """
        upper = self._layer.upper
        if not self._layer.has(name):
            parent, leaf = upper.locate(name)
            posix.mkdir(leaf, mode, dir_fd=parent)
        directory = upper.open(name, posix.O_DIRECTORY)
        try:
            for leaf, file_mode, time, content in files:
                self._note(fd := posix.open(leaf, _NEW, file_mode, dir_fd=directory))
                write_sparsely(fd, [content])
                if file_mode & self._umask:
                    posix.fchmod(fd, file_mode)
                posix.utime(fd, ns=(time, time))
            if mode & self._umask:
                posix.fchmod(directory, mode)
            self._layer.adopt_planted(name, directory, [file[0] for file in files])
        finally:
            self._note(directory)
            self._close_all()

    def _note(self, fd: int) -> None:
        if len(self._open) > _MOST_OPEN:
            self._close_all()
        self._open.append(fd)

    def _close_all(self) -> None:
        fds, self._open = sorted(self._open), []
        if fds[-1] - fds[0] < len(fds):
            posix.closerange(fds[0], fds[-1] + 1)
        else:
            for fd in fds:
                posix.close(fd)
