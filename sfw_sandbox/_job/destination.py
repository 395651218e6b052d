"""Writing what comes out of a sandbox to a directory that the user named, as cp(1) would."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Sequence

from .._config.caller import Caller
from .._config.errors import printable
from .._fs import guards
from .._fs.hostpath import open_directory
from .._sys import host, paths
from .._wire import entries
from .._wire.sparse import write_sparsely
from .._wire.unpacking import Tree

Chunks = Iterable[bytes | memoryview]

_CHUNK = 1 << 20


class Destination(Tree):
    """Nothing lands outside `directory`, nor in a protected path unless `named` lies in that."""

    def __init__(self, directory: str, named: str, guarded: Sequence[str]) -> None:
        super().__init__(open_directory(directory, create=True))
        self._directory = directory
        self._named = named
        self._guarded = [
            path
            for path in (*guarded, *guards.protected_paths(Caller(), directory))
            if paths.within(path, directory)
        ]
        self._umask = host.umask()
        self._closed_directories: list[tuple[bytes, int]] = []
        self._left_out: dict[str, str] = {}

    def unpack(self, top: bytes, first: entries.Entry, reader: entries.Reader) -> None:
        """Write a stream, whose first entry has been read, as `top` or into the directory."""
        self._place(top, first, reader)
        for entry in reader:
            self._place(b"/".join(filter(None, (top, entry.name))), entry, reader)
        for name, mode in reversed(self._closed_directories):
            directory, leaf = self.locate(name)
            fd = os.open(leaf, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
            try:
                os.fchmod(fd, mode)
            finally:
                os.close(fd)

    def left_out(self) -> list[str]:
        return [f"{printable(name)}: {why}" for name, why in self._left_out.items()]

    def _place(self, name: bytes, entry: entries.Entry, reader: entries.Reader) -> None:
        try:
            if not name:
                if entry.kind != entries.DIRECTORY:
                    raise OSError(errno.ENOTDIR, "")
            elif entry.kind == entries.FILE:
                self.copy_file(name, reader.chunks(), entry.mode, entry.time)
            elif self._is_protected(name):
                return
            elif entry.kind == entries.DIRECTORY:
                self._copy_directory(name, entry.mode & 0o777 & ~self._umask)
            elif entry.kind == entries.LINK:
                target = reader.link_target()
                if entry.name and _stays_inside(entry.name, target):
                    self.make_link(name, target)
                else:
                    self._left_out[os.fsdecode(name)] = "a link that leads out of the copy"
            elif entry.kind == entries.FAILURE:
                self._left_out[os.fsdecode(name)] = os.strerror(entry.mode)
            else:
                self._left_out[os.fsdecode(name)] = "a special file"
        except OSError as error:
            code = error.errno or errno.EIO
            raise OSError(code, os.strerror(code), name) from None

    def _is_protected(self, name: bytes) -> bool:
        path = os.path.join(self._directory, os.fsdecode(name))
        guard = guards.guard_of(path, self._guarded)
        if guard is None or paths.within(self._named, guard):
            return False
        shown = os.path.relpath(guard, self._directory)
        self._left_out[shown] = "it is protected; to write it, name it as the destination"
        return True

    def _mode_of(self, name: bytes) -> int:
        directory, leaf = self.locate(name, create=True)
        try:
            return os.stat(leaf, dir_fd=directory, follow_symlinks=False).st_mode
        except FileNotFoundError:
            return 0

    def _copy_directory(self, name: bytes, mode: int) -> None:
        if mode & 0o700 != 0o700 and not self._mode_of(name):
            self._closed_directories.append((name, mode))
        self.make_directory(name, mode)

    def copy_file(self, name: bytes, chunks: Chunks, mode: int, time: int | None = None) -> None:
        """An existing file keeps its mode, owner and other names; a new one obeys the umask."""
        if self._is_protected(name):
            return
        if not stat.S_ISREG(self._mode_of(name)):
            self.write_file(name, chunks, mode & ~self._umask, time)
            return
        directory, leaf = self.locate(name)
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        # The old content stays until all of the new has arrived.
        with (
            open(os.open(leaf, flags, dir_fd=directory), "wb", 0) as target,
            tempfile.SpooledTemporaryFile(_CHUNK) as staged,
        ):
            for chunk in chunks:
                staged.write(chunk)
            _check_room(target.fileno(), staged.tell())
            staged.seek(0)
            target.truncate(0)
            write_sparsely(target.fileno(), iter(lambda: staged.read(_CHUNK), b""))


def _check_room(fd: int, size: int) -> None:
    space = shutil.disk_usage(f"/proc/self/fd/{fd}")
    if space.total and size - os.fstat(fd).st_blocks * 512 > space.free:
        raise OSError(errno.ENOSPC, "")


def _stays_inside(name: bytes, target: bytes) -> bool:
    """Only leading `..` are allowed: after another link, a later one could climb anywhere."""
    parts = [part for part in target.split(b"/") if part not in (b"", b".")]
    climbs = parts.count(b"..")
    return target[:1] != b"/" and parts[:climbs] == [b".."] * climbs and climbs <= name.count(b"/")
