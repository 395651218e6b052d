"""Applying layers to a root, as containerd does. No name in a layer reaches the host's files."""

import os
import posixpath
import stat
from collections.abc import Iterator

from .._config.errors import SandboxError
from .._wire.accounts import LARGEST_ID
from . import bounds, erofs, metadata, tarstream, variants
from .bounds import quoted
from .nodes import IMPLIED_MODE, Directory, HardLink, Node
from .reader import Root
from .tarstream import Member, TarStream

_WHITEOUT, _OPAQUE = tarstream.WHITEOUT.encode(), tarstream.OPAQUE.encode()
_KINDS = {
    tarstream.FILE: stat.S_IFREG,
    tarstream.SYMLINK: stat.S_IFLNK,
    tarstream.FIFO: stat.S_IFIFO,
    # It replaces what had its name, and is left out when the root is written.
    tarstream.DEVICE: stat.S_IFCHR,
}
_LATEST = (1 << 63) - 1
# Of the parts of one path, with those of its symlinks.
_MOST_STEPS = 4 * bounds.DEEPEST
_ZEROS = memoryview(bytes(erofs.BLOCK))


class _EntryError(Exception):
    """What is wrong with the entry at hand."""


class Flattener:
    """A root in the making, at `path`. It starts empty, or as a copy of the root `base`."""

    def __init__(self, path: str, base: str | None = None) -> None:
        self.path = path
        self._file = open(path, "x+b", buffering=1 << 20)  # noqa: SIM115
        self._top, self._entries, self._block = Directory(0), 0, 1
        self._layer = 0
        self._is_flushed = False
        # The last entry's directory as it was spelled, and all that lead down to it.
        self._recent: tuple[bytes, list[Directory]] | None = None
        try:
            if base:
                with Root(base) as root:
                    self._top, self._entries = metadata.read(root)
                    self._block = self._top.block
                    variants.copy_start(
                        root, self._file.fileno(), root.top.offset, os.path.dirname(path)
                    )
        except BaseException:
            self.close()
            raise
        self._room = bounds.Room(os.path.dirname(path), self._block * erofs.BLOCK)

    def close(self) -> None:
        self._top, self._recent = Directory(0), None
        try:
            self._file.close()
        except OSError:
            pass  # What was still buffered is not wanted.

    def flush(self) -> str:
        """Write the metadata, which makes `path` a valid root until the next layer."""
        if not self._is_flushed:
            metadata.write(self._file, self._top, self._block)
            self._is_flushed = True
        return self.path

    def apply_tar(self, chunks: Iterator[bytes], what: str) -> None:
        self._layer += 1
        self._recent, self._is_flushed = None, False
        self._file.seek(self._block * erofs.BLOCK)
        self._file.truncate()
        tar = TarStream(chunks, what)
        for member in tar:
            try:
                self._apply(member, tar)
            except _EntryError as error:
                raise bounds.damaged(f"in {what}, {quoted(member.name)} {error}") from None

    def _count_entry(self) -> None:
        self._entries += 1
        if self._entries > bounds.MOST_ENTRIES:
            raise bounds.too_large("the image's number of files", bounds.MOST_ENTRIES)

    def _apply(self, member: Member, tar: TarStream) -> None:
        self._count_entry()
        place, name = _split(member.name)
        is_whiteout = name.startswith(_WHITEOUT)
        if member.size and (is_whiteout or not name):
            self._room.take(0, member.size)
        if not name:
            return
        if not (self._recent and self._recent[0] == place):
            if not (chain := self._walk(place, create=True)):
                if is_whiteout:
                    return
                raise _EntryError("is below a file")
            self._recent = place, chain
        chain = self._recent[1]
        if is_whiteout:
            self._white_out(chain[-1], name)
            return
        if len(chain) > bounds.DEEPEST:
            raise _too_deep(member.name)
        if len(name) > bounds.LONGEST_NAME:
            raise _too_long(name, bounds.LONGEST_NAME)
        children = chain[-1].children
        old = children.get(name)
        children[name] = new = self._make(member, old, tar)
        if old and old is not new:
            self._recent = None

    def _make(self, member: Member, old: Node | HardLink | None, tar: TarStream) -> Node | HardLink:
        _, kind, mode, uid, gid, mtime_ns, size, link, extents = member
        if not (0 <= uid <= LARGEST_ID and 0 <= gid <= LARGEST_ID):
            raise _EntryError("has an owner or group that Linux cannot hold")
        if not 0 <= mtime_ns <= _LATEST:
            mtime_ns = 0
        if kind in _KINDS:
            node = Node(_KINDS[kind] | mode, uid, gid, mtime_ns, self._layer)
            if extents is not None:
                self._append_sparse(node, size, extents, tar)
            elif kind == tarstream.FILE and size:
                self._append(node, size, tar.pieces(size))
            elif kind == tarstream.SYMLINK:
                if not link:
                    raise _EntryError("is a symlink to nothing")
                if len(link) > bounds.LONGEST_PATH:
                    raise _too_long(link, bounds.LONGEST_PATH)
                node.mode = stat.S_IFLNK | 0o777
                self._append(node, len(link), iter([link]))
            return node
        if kind == tarstream.DIRECTORY:
            node = old if isinstance(old, Directory) else self._new_directory()
            node.layer = node.listed = self._layer
        else:
            node = self._linked(link)
        node.uid, node.gid, node.mtime_ns = uid, gid, mtime_ns
        if not stat.S_ISLNK(node.mode):
            node.mode = stat.S_IFMT(node.mode) | mode
        return node if kind == tarstream.DIRECTORY else HardLink(node, self._layer)

    def _new_directory(self) -> Directory:
        self._room.take(erofs.BLOCK)
        return Directory(self._layer)

    def _append(self, node: Node, size: int, pieces: Iterator[bytes]) -> None:
        padding = -size % erofs.BLOCK
        self._room.take(size + padding)
        node.block, node.size = self._block, size
        self._file.writelines(pieces)
        self._file.write(_ZEROS[:padding])
        self._block += (size + padding) >> erofs.BLOCK_BITS

    def _append_sparse(
        self, node: Node, size: int, extents: list[tuple[int, int]], tar: TarStream
    ) -> None:
        filled = min(size, sum(length + 2 * erofs.BLOCK for _, length in extents))
        self._room.take(filled, size - filled)
        node.block, node.size = self._block, size
        for offset, length in extents:
            self._file.seek(node.block * erofs.BLOCK + offset)
            self._file.writelines(tar.pieces(length))
        self._block += erofs.blocks_for(size)
        self._file.seek(self._block * erofs.BLOCK)

    def _linked(self, target: bytes) -> Node:
        place, name = _split(target)
        chain = self._walk(place, create=False)
        found = chain[-1].children.get(name) if chain else None
        if found is None or isinstance(found, Directory):
            raise _EntryError(f"is a hard link to {quoted(target)}, which is not a file there")
        return found.node if isinstance(found, HardLink) else found

    def _walk(self, place: bytes, *, create: bool) -> list[Directory] | None:
        """The directories from the top down to `place`, with symlinks followed as in a chroot."""
        chain = [self._top]
        missing: list[bytes] = []
        pending = place.split(b"/")[::-1]
        steps, links = len(pending), 0
        while pending:
            name = pending.pop()
            if name == b"..":
                if missing:
                    missing.pop()
                elif len(chain) > 1:
                    chain.pop()
            elif name and name != b".":
                entry = None if missing else chain[-1].children.get(name)
                if isinstance(entry, Directory):
                    chain.append(entry)
                elif entry is None:
                    missing.append(name)
                elif (target := self._target(entry)) is None:
                    return None
                else:
                    if target.startswith(b"/"):
                        del chain[1:]
                    pending += target.split(b"/")[::-1]
                    steps, links = steps + target.count(b"/") + 1, links + 1
                    if links > bounds.MOST_LINKS or steps > _MOST_STEPS:
                        raise _EntryError("is behind too many symlinks")
        if not create:
            return None if missing else chain
        if len(chain) + len(missing) > bounds.DEEPEST + 1:
            raise _too_deep(place)
        for name in missing:
            if len(name) > bounds.LONGEST_NAME:
                raise _too_long(name, bounds.LONGEST_NAME)
            self._count_entry()
            chain[-1].children[name] = made = self._new_directory()
            chain.append(made)
        for directory in chain:
            directory.layer = self._layer
        return chain

    def _target(self, entry: Node | HardLink) -> bytes | None:
        node = entry.node if isinstance(entry, HardLink) else entry
        if not stat.S_ISLNK(node.mode):
            return None
        self._file.flush()
        return os.pread(self._file.fileno(), node.size, node.block * erofs.BLOCK)

    def _white_out(self, directory: Directory, marker: bytes) -> None:
        """Only what lower layers wrote goes, so it does not matter where a marker is in its tar."""
        self._recent = None
        name = marker[len(_WHITEOUT) :]
        if marker == _OPAQUE:
            self._clear_lower(directory)
        elif name in (b"", b".", b".."):
            raise _EntryError("is a whiteout of no file")
        elif name in directory.children:
            self._drop_lower(directory, name)

    def _clear_lower(self, directory: Directory) -> None:
        if directory.since != self._layer:
            directory.since = self._layer
            for name in list(directory.children):
                self._drop_lower(directory, name)

    def _drop_lower(self, directory: Directory, name: bytes) -> None:
        entry = directory.children[name]
        if entry.layer != self._layer:
            del directory.children[name]
        elif isinstance(entry, Directory):
            if entry.listed != self._layer:
                entry.mode, entry.uid, entry.gid, entry.mtime_ns = IMPLIED_MODE, 0, 0, 0
            self._clear_lower(entry)


def _split(path: bytes) -> tuple[bytes, bytes]:
    """The directory and the last name, which is empty for the top. No `..` climbs above that."""
    if len(path) > bounds.LONGEST_PATH:
        raise _too_long(path, bounds.LONGEST_PATH)
    place, _, name = path.rstrip(b"/").rpartition(b"/")
    if name == b"." or b".." in path:
        place, _, name = posixpath.normpath(b"/" + path).rpartition(b"/")
    return place, name


def _too_long(name: bytes, most: int) -> SandboxError:
    return bounds.too_large(f"the length of the image's name {quoted(name)}", f"{most} bytes")


def _too_deep(path: bytes) -> SandboxError:
    return bounds.too_large(f"the depth of the image's path {quoted(path)}", bounds.DEEPEST)
