"""Random access to a root that we wrote. Its symlinks are followed within the image only."""

from __future__ import annotations

import os
import stat

from .._config.errors import SandboxError, TooLargeError
from .._config.value import Value
from .._sys import paths
from .._wire import accounts
from . import erofs
from .bounds import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    import builtins


class Inode(Value):
    """Hard links share their `nid`. The data starts at byte `offset` of the root's file."""

    nid: int
    mode: int
    uid: int
    gid: int
    size: int
    mtime_ns: int
    links: int
    offset: int


class Root:
    """Paths start at the image's top, with or without a leading slash."""

    def __init__(self, path: str) -> None:
        self.fd = os.open(path, os.O_RDONLY)
        size = erofs.SUPERBLOCK.size
        found = os.pread(self.fd, size, erofs.SUPERBLOCK_AT).ljust(size, b"\0")
        magic, _, _, self.inodes, blocks, table = erofs.SUPERBLOCK.unpack(found)
        if magic != erofs.MAGIC or os.fstat(self.fd).st_size != blocks * erofs.BLOCK:
            self.close()
            raise SandboxError(f"{path} is damaged; remove the image, and get it again")
        self.table_at: int = table * erofs.BLOCK
        self.top = self.inode(erofs.TOP_NID)
        self._directories = {"": self.top}

    def close(self) -> None:
        os.close(self.fd)

    def __enter__(self) -> Root:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def inode(self, nid: int) -> Inode:
        data = os.pread(self.fd, erofs.INODE.size, self.table_at + nid * erofs.NID_BYTES)
        _, mode, size, block, _, uid, gid, seconds, rest, links = erofs.INODE.unpack(data)
        return Inode(nid, mode, uid, gid, size, seconds * 10**9 + rest, links, block * erofs.BLOCK)

    def content(self, inode: Inode, start: int = 0, most: int = 1 << 30) -> bytes:
        """A part of a file, or a symlink's target."""
        return os.pread(self.fd, max(0, min(most, inode.size - start)), inode.offset + start)

    def _block(self, directory: Inode, index: int) -> dict[bytes, int]:
        return erofs.entries_in(self.content(directory, index * erofs.BLOCK, erofs.BLOCK))

    def children(self, directory: Inode) -> dict[bytes, int]:
        """Names and nids, in the order of the names' bytes."""
        found: dict[bytes, int] = {}
        for index in range(erofs.blocks_for(directory.size)):
            found |= self._block(directory, index)
        del found[b"."], found[b".."]
        return found

    def _child(self, directory: Inode, name: bytes) -> Inode | None:
        low, high = 0, erofs.blocks_for(directory.size)
        while low < high:
            entries = self._block(directory, middle := (low + high) // 2)
            if name in entries:
                return self.inode(entries[name])
            low, high = (low, middle) if name < next(iter(entries)) else (middle + 1, high)
        return None

    def _at(self, real: str) -> Inode | None:
        """Follows no symlink."""
        real = real.rstrip("/")
        parent, _, name = real.rpartition("/")
        if real in self._directories:
            return self._directories[real]
        # Resolving a path has passed through each directory on it.
        if parent not in self._directories:
            return None
        found = self._child(self._directories[parent], os.fsencode(name))
        if found and stat.S_ISDIR(found.mode):
            self._directories[real] = found
        return found

    def _link_target(self, real: str) -> str | None:
        found = self._at(real)
        return os.fsdecode(self.content(found)) if found and stat.S_ISLNK(found.mode) else None

    def resolve(self, path: str) -> str:
        """The real path, with any missing tail kept. For a loop, one that leads nowhere."""
        return paths.trace(path, self._link_target)[0]

    def lookup(self, path: str, follow: bool = True) -> Inode | None:
        parent, _, name = path.rpartition("/")
        if follow or name in ("", ".", ".."):
            return self._at(self.resolve(path))
        return self._at(f"{self.resolve(parent).rstrip('/')}/{name}")

    def readlink(self, path: str) -> str | None:
        found = self.lookup(path, follow=False)
        return os.fsdecode(self.content(found)) if found and stat.S_ISLNK(found.mode) else None

    def read(self, path: str, most: int) -> bytes | None:
        """None unless it is a regular file. One of more than `most` bytes is refused."""
        found = self.lookup(path)
        if not (found and stat.S_ISREG(found.mode)):
            return None
        if found.size > most:
            raise TooLargeError(
                f"the image's {quoted(path)} is over the limit of {most:,} bytes; shorten it"
            )
        return self.content(found)

    def account(self, spec: str) -> tuple[tuple[int, int], str]:
        """The ids and the home for `USER[:GROUP]`. Raises LookupError as `find_user` does."""
        passwd, group = (
            self.read(os.fsdecode(path), accounts.LARGEST_FILE) or b""
            for path in accounts.ACCOUNT_FILES
        )
        uid, gid, _, home = accounts.find_user(os.fsencode(spec), passwd, group)
        return (uid, gid), os.fsdecode(home)

    def list(self, path: str) -> builtins.list[str]:
        """Empty unless it is a directory."""
        found = self.lookup(path)
        is_directory = found and stat.S_ISDIR(found.mode)
        return [*map(os.fsdecode, self.children(found))] if found and is_directory else []
