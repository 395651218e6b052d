"""Reading the project on the host, which is as untrusted as the changes to it."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from collections.abc import Iterator

from .._wire.unpacking import Tree
from .changeset import Node

_CHUNK = 1 << 20
_TYPES = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "folder"}


class HostTree(Tree):
    """A path below a link or a file counts as absent."""

    def look(self, path: str) -> tuple[Node, int] | None:
        """What is there, with a file's stamp but not its hash, and when it last changed."""
        try:
            folder, leaf = self.locate(os.fsencode(path))
            status = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        kind, mode = _TYPES.get(stat.S_IFMT(status.st_mode), "other"), status.st_mode & 0o777
        if kind == "link":
            node = Node(kind, content=os.fsdecode(os.readlink(leaf, dir_fd=folder)))
        elif kind == "file":
            node = Node(kind, mode, status.st_size, stamp=f"{status.st_ino}:{status.st_ctime_ns}")
        else:
            node = Node(kind, mode)
        return node, status.st_ctime_ns

    def node(self, path: str) -> Node | None:
        found = self.look(path)
        return found[0] if found else None

    def matches(self, path: str, now: Node | None, wanted: Node | None) -> bool:
        if now and wanted and now.type == "file" and wanted.content and now[:3] == wanted[:3]:
            digest = hashlib.sha256()
            try:
                for chunk in self.chunks(path):
                    digest.update(chunk)
            except PermissionError:
                return False
            return digest.hexdigest() == wanted.content
        return now == wanted

    def _open(self, path: str, flags: int) -> int:
        folder, leaf = self.locate(os.fsencode(path))
        return os.open(leaf, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    def chunks(self, path: str) -> Iterator[bytes]:
        with open(self._open(path, os.O_RDONLY), "rb", 0) as file:
            while chunk := file.read(_CHUNK):
                yield chunk

    def children(self, path: str) -> list[str]:
        fd = self._open(path, os.O_DIRECTORY)
        try:
            return [f"{path}/{name}" for name in os.listdir(fd)]
        finally:
            os.close(fd)

    def set_folder_mode(self, path: str, mode: int) -> None:
        """A setgid or sticky bit that the folder has is the user's own, and stays."""
        fd = self._open(path, os.O_PATH | os.O_DIRECTORY)
        try:
            os.chmod(f"/proc/self/fd/{fd}", mode & 0o777 | os.fstat(fd).st_mode & 0o3000)
        finally:
            os.close(fd)

    def remove(self, path: str, *, is_folder: bool) -> None:
        folder, leaf = self.locate(os.fsencode(path))
        (os.rmdir if is_folder else os.unlink)(leaf, dir_fd=folder)
