"""A stage's layers. Their root is written only once something has to look at it."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from typing import Any

from .._config.errors import SandboxError
from .._image import documents
from .._image.compression import CHUNK
from .._image.layers import Tree
from .._image.reader import Inode, Root
from .._image.store import Transaction
from .._image.stored import Image, Layer
from .dockerfile import quoted
from .sources import Entry


class Stack:
    """`layers` start with those of `base`, which is None for scratch."""

    def __init__(self, work: Transaction, base: Image | None) -> None:
        self._work, self._base = work, base
        self.layers: list[Layer] = list(base.layers) if base else []
        self._tree: Tree | None = None
        self._applied = len(self.layers)
        self._is_finished = False

    def branch(self) -> Stack:
        other = Stack(self._work, self._base)
        other.layers = list(self.layers)
        return other

    def add(self, layer: Layer) -> None:
        self.layers.append(layer)
        documents.check_layer_count(len(self.layers))

    @property
    def key(self) -> str:
        """Equal for stacks that have the same files."""
        return hashlib.sha256("".join(layer.diff_id for layer in self.layers).encode()).hexdigest()

    def _caught_up(self) -> Tree:
        self._tree = self._tree or self._work.tree(self._base)
        for layer in self.layers[self._applied :]:
            self._tree.apply(layer)
            self._applied += 1
        return self._tree

    def root(self) -> str:
        """The path of an EROFS file, which holds until a layer is added."""
        if self._base and len(self.layers) == len(self._base.layers):
            return self._base.root
        path = (tree := self._caught_up()).flush()
        if self._is_finished:
            tree.close()
        return path

    def finish(self, *, is_read_later: bool) -> None:
        """No layer will be added, so its root need not stay in memory, and perhaps not on disk."""
        self._is_finished = True
        if self._tree and is_read_later:
            self.root()
        elif self._tree:
            self._tree.close()
            os.unlink(self._tree.path)

    def stored_as(self, config: dict[str, Any]) -> Image:
        data = documents.with_layers(config, [layer.diff_id for layer in self.layers])
        same = self._work.stored_image(documents.digest_of(data))
        return same or self._work.add_image(data, self.layers, self._caught_up())


class Files:
    """A root, to copy from or to place files in. `name` is for messages."""

    def __init__(self, root: Root, name: str = "") -> None:
        self._root, self._name = root, name
        self._listings: dict[str, dict[bytes, int]] = {}

    def _listing(self, directory: str) -> dict[bytes, int]:
        """It is empty unless a directory is there, with no symlink on the way."""
        if directory not in self._listings:
            found = self._root.resolve(directory) == directory and self._root.lookup(directory)
            is_directory = found and stat.S_ISDIR(found.mode)
            self._listings[directory] = self._root.children(found) if found and is_directory else {}
        return self._listings[directory]

    def _inode(self, path: str) -> Inode | None:
        parent, name = os.path.split(path)
        if not name:
            return self._root.top
        nid = self._listing(parent).get(os.fsencode(name))
        return None if nid is None else self._root.inode(nid)

    def entry(self, path: str) -> Entry | None:
        if not (inode := self._inode(path)):
            return None
        target = os.fsdecode(self._root.content(inode)) if stat.S_ISLNK(inode.mode) else ""
        size, mtime = inode.size * stat.S_ISREG(inode.mode), inode.mtime_ns // 10**9
        return Entry(inode.mode, inode.uid, inode.gid, size, mtime, target, inode.nid)

    def names(self, directory: str) -> list[str]:
        return list(map(os.fsdecode, self._listing(directory)))

    def content(self, path: str, entry: Entry) -> Iterator[bytes]:
        if inode := self._inode(path):
            for start in range(0, inode.size, CHUNK):
                yield self._root.content(inode, start, CHUNK)

    def why_missing(self, path: str) -> str:
        return f"is not in {quoted(self._name)}; check the path, which starts at its root"

    def owner(self, text: str) -> tuple[int, int]:
        """For USER[:GROUP]. Here a number alone stands for the group too, as in Docker."""
        spec = f"{text}:{text}" if text.isdigit() else text
        try:
            return self._root.account(spec)[0]
        except LookupError as error:
            raise SandboxError(
                f"the image has no user or group {quoted(os.fsdecode(error.args[0]))}; add it in "
                "an earlier step, or give a number"
            ) from None
