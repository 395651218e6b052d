"""Writing below one directory and nowhere else, whatever names and links turn up."""

import posix

from .sparse import write_sparsely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from typing_extensions import Self

TEMPORARY_PREFIX = b".sfw-part-"
_DIRECTORY_FLAGS = posix.O_PATH | posix.O_DIRECTORY | posix.O_NOFOLLOW


class Tree:
    """Names must have passed `is_safe_name`. Each is opened step by step, never via a symlink."""

    def __init__(self, root: int, label: bytes = b"") -> None:
        """Takes over `root`. `label` names the temporary file, so that a repeat can clear it."""
        self._root = root
        self._temporary = TEMPORARY_PREFIX + (label or posix.urandom(6).hex().encode())
        self._parent: int | None = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.hold(None)
        posix.close(self._root)

    def hold(self, fd: int | None) -> None:
        if self._parent is not None:
            posix.close(self._parent)
        self._parent = fd

    def locate(self, name: bytes, *, create: bool = False) -> tuple[int, bytes]:
        """The directory that holds `name`, open until the next call, and its name there."""
        *directories, leaf = name.split(b"/")
        fd = self._root
        for directory in directories:
            try:
                inner = posix.open(directory, _DIRECTORY_FLAGS, dir_fd=fd)
            except FileNotFoundError:
                if not create:
                    raise
                posix.mkdir(directory, 0o777, dir_fd=fd)
                inner = posix.open(directory, _DIRECTORY_FLAGS, dir_fd=fd)
            self.hold(fd := inner)
        return fd, leaf

    def make_directory(self, name: bytes, mode: int) -> None:
        directory, leaf = self.locate(name, create=True)
        try:
            posix.mkdir(leaf, mode & 0o777 | 0o700, dir_fd=directory)
        except FileExistsError:
            posix.close(posix.open(leaf, _DIRECTORY_FLAGS, dir_fd=directory))

    def write_file(
        self,
        name: bytes,
        chunks: "Iterable[bytes | memoryview]",
        mode: int,
        time: int | None = None,
    ) -> None:
        def make(directory: int) -> None:
            flags = posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL
            fd = posix.open(self._temporary, flags, 0o600, dir_fd=directory)
            try:
                write_sparsely(fd, chunks)
                posix.fchmod(fd, mode & 0o777)
                if time is not None:
                    posix.utime(fd, ns=(time, time))
            finally:
                posix.close(fd)

        self._replace(name, make)

    def make_link(self, name: bytes, target: bytes) -> None:
        self._replace(
            name, lambda directory: posix.symlink(target, self._temporary, dir_fd=directory)
        )

    def make_hard_link(self, name: bytes, existing: bytes) -> None:
        directory, leaf = self.locate(existing)
        source = posix.dup(directory)

        def make(target: int) -> None:
            places = {"src_dir_fd": source, "dst_dir_fd": target}
            posix.link(leaf, self._temporary, **places, follow_symlinks=False)

        try:
            self._replace(name, make)
        finally:
            posix.close(source)

    def _replace(self, name: bytes, make: "Callable[[int], None]") -> None:
        """By rename: whole or not at all, and never through a link or into a hard link's twin."""
        directory, leaf = self.locate(name, create=True)
        self.clear_temporary(directory)
        try:
            make(directory)
            posix.rename(self._temporary, leaf, src_dir_fd=directory, dst_dir_fd=directory)
        except BaseException:
            self.clear_temporary(directory)
            raise

    def clear_temporary(self, directory: int) -> None:
        try:
            posix.unlink(self._temporary, dir_fd=directory)
        except FileNotFoundError:
            return


def destination(path: bytes, source_name: bytes) -> tuple[bytes, bytes]:
    """The directory and the name for a copy, by the rules of `cp`: a directory is copied into."""
    try:
        is_directory = posix.stat(path).st_mode >> 12 == 0o04
    except OSError:
        is_directory = False
    if is_directory or path.endswith(b"/"):
        return path, source_name
    directory, slash, name = path.rpartition(b"/")
    return directory or slash or b".", name
