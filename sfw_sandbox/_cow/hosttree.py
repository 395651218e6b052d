"""Reading the project on the host, which is as untrusted as the changes to it."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from .._fs.hostpath import open_directory
from .._wire.unpacking import Tree
from .changeset import Node, essence

_CHUNK = 1 << 20
_TYPES = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "folder"}


class HostTree(Tree):
    """A path below a link or a file counts as absent.

    With a worktree's `git_directory`, that directory stands where the `.git` file is.
    """

    def __init__(self, root: int, label: bytes = b"", git_directory: int | None = None) -> None:
        super().__init__(root, label)
        self._git = None if git_directory is None else HostTree(git_directory, label)

    @classmethod
    def open(cls, directory: str, git_directory: str | None, label: bytes = b"") -> "HostTree":
        with ExitStack() as stack:
            stack.callback(os.close, root := open_directory(directory))
            tree = cls(root, label, open_directory(git_directory) if git_directory else None)
            stack.pop_all()
        return tree

    def copy(self) -> "HostTree":
        """The same directories, for another thread."""
        return HostTree(os.dup(self._root), b"", os.dup(self._git._root) if self._git else None)

    def close(self) -> None:
        super().close()
        if self._git:
            self._git.close()

    def locate(self, name: bytes, *, create: bool = False) -> tuple[int, bytes]:
        top, _, below = name.partition(b"/")
        if self._git and top == b".git":
            return self._git.locate(below or b".", create=create)
        return super().locate(name, create=create)

    def real_path(self, path: str) -> str:
        top, _, below = path.partition("/")
        if self._git and top == ".git":
            return self._git.real_path(below)
        return os.path.join(os.readlink(f"/proc/self/fd/{self._root}"), path).rstrip("/")

    def listing(self, path: str) -> tuple[list[str], os.stat_result]:
        """The names in a directory, with a slash after those of directories, and its status."""
        fd = self._open(path or ".", os.O_DIRECTORY)
        try:
            with os.scandir(fd) as found:
                names = [e.name + "/" if e.is_dir(follow_symlinks=False) else e.name for e in found]
            if self._git and not path:
                names = [".git/" if name == ".git" else name for name in names]
            return names, os.fstat(fd)
        finally:
            os.close(fd)

    def status(self, path: str) -> os.stat_result | None:
        try:
            directory, leaf = self.locate(os.fsencode(path or "."))
            return os.stat(leaf, dir_fd=directory, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def node(self, path: str, status: os.stat_result | None = None) -> Node | None:
        """What is there, with a file's stamp but not its hash."""
        status = status or self.status(path)
        if status is None:
            return None
        kind, mode = _TYPES.get(stat.S_IFMT(status.st_mode), "other"), status.st_mode & 0o777
        if kind == "link":
            directory, leaf = self.locate(os.fsencode(path))
            return Node(kind, content=os.fsdecode(os.readlink(leaf, dir_fd=directory)))
        if kind == "file":
            return Node(kind, mode, status.st_size, stamp=f"{status.st_ino}:{status.st_ctime_ns}")
        return Node(kind, mode, stamp=str(status.st_ino) if kind == "folder" else "")

    def matches(self, path: str, now: Node | None, wanted: Node | None) -> bool:
        if now is None or wanted is None or now.type != "file":
            return essence(now) == essence(wanted)
        if (now.type, now.mode, now.size) != (wanted.type, wanted.mode, wanted.size):
            return False
        if not wanted.content:
            return now.stamp == wanted.stamp
        return self.digest(path) == wanted.content

    def digest(self, path: str) -> str | None:
        digest = hashlib.sha256()
        try:
            for chunk in self.chunks(path):
                digest.update(chunk)
        except (PermissionError, FileNotFoundError):
            return None
        return digest.hexdigest()

    def may_write_in(self, path: str) -> bool:
        directory, leaf = self.locate(os.fsencode(path or "."))
        return os.access(leaf, os.W_OK | os.X_OK, dir_fd=directory, effective_ids=True)

    def free_bytes(self) -> float:
        space = os.fstatvfs(self._root)
        blocks = space.f_bfree if os.geteuid() == 0 else space.f_bavail
        return blocks * space.f_frsize if space.f_blocks else float("inf")

    def _open(self, path: str, flags: int) -> int:
        directory, leaf = self.locate(os.fsencode(path))
        return os.open(leaf, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)

    def chunks(self, path: str) -> Iterator[bytes]:
        with open(self._open(path, os.O_RDONLY), "rb", 0) as file:
            while chunk := file.read(_CHUNK):
                yield chunk

    def whole_chunks(self, path: str) -> Iterator[bytes]:
        """The same, but it raises at once or not at all."""
        file = open(self._open(path, os.O_RDONLY), "rb", 0)  # noqa: SIM115

        def read() -> Iterator[bytes]:
            with file, suppress(OSError):
                while chunk := file.read(_CHUNK):
                    yield chunk

        return read()

    def children(self, path: str) -> list[str]:
        fd = self._open(path or ".", os.O_DIRECTORY)
        try:
            return [f"{path}/{name}" for name in os.listdir(fd)]
        finally:
            os.close(fd)

    def set_directory_mode(self, path: str, mode: int) -> None:
        """A setgid or sticky bit that the directory has is the user's own, and stays."""
        fd = self._open(path, os.O_PATH | os.O_DIRECTORY)
        try:
            os.chmod(f"/proc/self/fd/{fd}", mode & 0o777 | os.fstat(fd).st_mode & 0o3000)
        finally:
            os.close(fd)

    def set_time(self, path: str, time: int) -> None:
        """Only its owner may, and some file systems keep none, which is no reason to stop."""
        with suppress(OSError):
            directory, leaf = self.locate(os.fsencode(path))
            os.utime(leaf, ns=(time, time), dir_fd=directory, follow_symlinks=False)

    def remove(self, path: str, *, is_directory: bool) -> None:
        directory, leaf = self.locate(os.fsencode(path))
        (os.rmdir if is_directory else os.unlink)(leaf, dir_fd=directory)
