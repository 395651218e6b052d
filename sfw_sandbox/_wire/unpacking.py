"""Writing below one folder and nowhere else, whatever names and links turn up."""

import posix

from .sparse import write_sparsely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from typing_extensions import Self

TEMPORARY_PREFIX = b".sfw-part-"
_FOLDER_FLAGS = posix.O_PATH | posix.O_DIRECTORY | posix.O_NOFOLLOW


class Tree:
    """Names must have passed `is_safe_name`. Each is opened folder by folder, never via a link."""

    def __init__(self, root: int, label: bytes = b"") -> None:
        """Takes over `root`. `label` names the temporary file, so that a repeat can clear it."""
        self._root = root
        self._temporary = TEMPORARY_PREFIX + (label or posix.urandom(6).hex().encode())
        self._parent: int | None = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self._hold(None)
        posix.close(self._root)

    def _hold(self, fd: int | None) -> None:
        if self._parent is not None:
            posix.close(self._parent)
        self._parent = fd

    def locate(self, name: bytes, *, create: bool = False) -> tuple[int, bytes]:
        """The folder that holds `name`, open until the next call, and its name there."""
        *folders, leaf = name.split(b"/")
        fd = self._root
        for folder in folders:
            try:
                inner = posix.open(folder, _FOLDER_FLAGS, dir_fd=fd)
            except FileNotFoundError:
                if not create:
                    raise
                posix.mkdir(folder, 0o777, dir_fd=fd)
                inner = posix.open(folder, _FOLDER_FLAGS, dir_fd=fd)
            self._hold(fd := inner)
        return fd, leaf

    def make_folder(self, name: bytes, mode: int) -> None:
        folder, leaf = self.locate(name, create=True)
        try:
            posix.mkdir(leaf, mode & 0o777 | 0o700, dir_fd=folder)
        except FileExistsError:
            posix.close(posix.open(leaf, _FOLDER_FLAGS, dir_fd=folder))

    def write_file(
        self,
        name: bytes,
        chunks: "Iterable[bytes | memoryview]",
        mode: int,
        time: int | None = None,
    ) -> None:
        def make(folder: int) -> None:
            flags = posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL
            fd = posix.open(self._temporary, flags, 0o600, dir_fd=folder)
            try:
                write_sparsely(fd, chunks)
                posix.fchmod(fd, mode & 0o777)
                if time is not None:
                    posix.utime(fd, ns=(time, time))
            finally:
                posix.close(fd)

        self._replace(name, make)

    def make_link(self, name: bytes, target: bytes) -> None:
        self._replace(name, lambda folder: posix.symlink(target, self._temporary, dir_fd=folder))

    def make_hard_link(self, name: bytes, existing: bytes) -> None:
        folder, leaf = self.locate(existing)
        source = posix.dup(folder)

        def make(target: int) -> None:
            places = {"src_dir_fd": source, "dst_dir_fd": target}
            posix.link(leaf, self._temporary, **places, follow_symlinks=False)

        try:
            self._replace(name, make)
        finally:
            posix.close(source)

    def _replace(self, name: bytes, make: "Callable[[int], None]") -> None:
        """By rename: whole or not at all, and never through a link or into a hard link's twin."""
        folder, leaf = self.locate(name, create=True)
        self.clear_temporary(folder)
        try:
            make(folder)
            posix.rename(self._temporary, leaf, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            self.clear_temporary(folder)
            raise

    def clear_temporary(self, folder: int) -> None:
        try:
            posix.unlink(self._temporary, dir_fd=folder)
        except FileNotFoundError:
            return


def destination(path: bytes, source_name: bytes) -> tuple[bytes, bytes]:
    """The folder and the name for a copy, by the rules of `cp`: a folder is copied into."""
    try:
        is_folder = posix.stat(path).st_mode >> 12 == 0o04
    except OSError:
        is_folder = False
    if is_folder or path.endswith(b"/"):
        return path, source_name
    folder, slash, name = path.rpartition(b"/")
    return folder or slash or b".", name
